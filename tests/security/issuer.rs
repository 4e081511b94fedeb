//! An OpenID issuer on loopback, whose pages a test sets.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::Arc,
    thread,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};

use crate::keys::{now, openssl};

pub const DISCOVERY: &str = "/.well-known/openid-configuration";

pub struct SigningKey {
    pub jwk: Value,
    key: EncodingKey,
    algorithm: Algorithm,
}

impl SigningKey {
    pub fn elliptic(folder: &Path, id: &str) -> Self {
        openssl(
            folder,
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key",
        );
        let public = openssl(folder, "pkey -in key -pubout -outform DER");
        let (x, y) = public[public.len() - 64..].split_at(32);
        let [x, y] = [x, y].map(|it| URL_SAFE_NO_PAD.encode(it));
        let private = openssl(folder, "pkcs8 -topk8 -nocrypt -in key -outform DER");
        Self {
            jwk: json!({"kid": id, "kty": "EC", "crv": "P-256", "x": x, "y": y}),
            key: EncodingKey::from_ec_der(&private),
            algorithm: Algorithm::ES256,
        }
    }

    pub fn rsa(folder: &Path, id: &str) -> Self {
        openssl(
            folder,
            "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048 -out key",
        );
        let public = openssl(folder, "rsa -in key -RSAPublicKey_out -outform DER");
        // With the sign byte, as some issuers have it.
        let n = URL_SAFE_NO_PAD.encode(&public[8..8 + 257]);
        let private = openssl(folder, "rsa -in key -traditional -outform DER");
        Self {
            jwk: json!({"kid": id, "kty": "RSA", "use": "sig", "alg": "RS256", "n": n, "e": "AQAB"}),
            key: EncodingKey::from_rsa_der(&private),
            algorithm: Algorithm::RS256,
        }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let mut header = Header::new(self.algorithm);
        header.kid = self.jwk["kid"].as_str().map(Into::into);
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

#[derive(Default)]
struct State {
    /// Whole responses. A path without one is never answered.
    pages: HashMap<String, String>,
    requests: Vec<String>,
    stopped: bool,
}

pub struct Issuer {
    pub url: String,
    listener: TcpListener,
    state: Arc<Mutex<State>>,
}

impl Issuer {
    /// With an identity, which `.pem` and `.key` complete, it serves https.
    pub fn start(identity: Option<&str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let root = identity.map_or("http://127.0.0.1", |_| "https://localhost");
        let issuer = Self {
            url: format!("{root}:{port}"),
            listener: listener.try_clone().unwrap(),
            state: Arc::default(),
        };
        let (state, tls) = (issuer.state.clone(), identity.map(server));
        thread::spawn(move || {
            let running = |_: &TcpStream| !state.lock().stopped;
            for socket in listener.incoming().flatten().take_while(running) {
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || match tls.map(ServerConnection::new) {
                    Some(tls) => answer(StreamOwned::new(tls.unwrap(), socket), &state),
                    None => answer(socket, &state),
                });
            }
        });
        let jwks_uri = format!("{}/keys", issuer.url);
        issuer.serve(
            DISCOVERY,
            &json!({"issuer": issuer.url, "jwks_uri": jwks_uri}),
        );
        issuer
    }

    pub fn respond(&self, path: &str, status: &str, body: &str) {
        let length = body.len();
        let response = format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        self.state.lock().pages.insert(path.into(), response);
    }

    pub fn serve(&self, path: &str, page: &Value) {
        self.respond(path, "200 OK", &page.to_string());
    }

    pub fn publish(&self, keys: &[&SigningKey]) {
        let keys = Value::from_iter(keys.iter().map(|it| it.jwk.clone()));
        self.serve("/keys", &json!({ "keys": keys }));
    }

    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }

    /// Those of a good token for the super user.
    pub fn claims(&self) -> Value {
        let now = now() as u64;
        json!({"iss": self.url, "sub": "root", "aud": "pulsar", "iat": now, "exp": now + 9999})
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.state.lock().stopped = true;
        let _ = TcpStream::connect(self.listener.local_addr().unwrap());
    }
}

fn server(identity: &str) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file(format!("{identity}.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(format!("{identity}.key")).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the broker uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(
        builder
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
}

fn answer(mut socket: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(&mut socket).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    state.lock().requests.push(path.into());
    let page = state.lock().pages.get(path).cloned();
    match page {
        Some(page) => socket.write_all(page.as_bytes()).and(socket.flush()),
        None => socket.read_to_end(&mut Vec::new()).map(drop),
    }
}
