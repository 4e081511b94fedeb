//! Settings and credentials for a secured broker.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::Setup;

pub const SECRET: &[u8] = b"thirty-two bytes that sign tokens";

pub fn providers(kinds: &[&str]) -> String {
    let class = |kind: &&str| {
        let package = if *kind == "OpenID" { "oidc." } else { "" };
        format!("org.apache.pulsar.broker.authentication.{package}AuthenticationProvider{kind}")
    };
    Vec::from_iter(kinds.iter().map(class)).join(",")
}

/// Takes tokens, and `root` is its super user.
pub fn secured() -> Setup {
    Setup::default()
        .set("authenticationEnabled", true)
        .set("authenticationProviders", providers(&["Token"]))
        .set("tokenSecretKey", STANDARD.encode(SECRET))
        .set("authorizationEnabled", true)
        .set("superUserRoles", "other, root")
}

pub fn signed(claims: &Value, secret: &[u8]) -> String {
    let key = EncodingKey::from_secret(secret);
    jsonwebtoken::encode(&Header::default(), claims, &key).unwrap()
}

/// In seconds.
pub fn now() -> f64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap().as_secs_f64()
}

pub fn token(role: &str) -> String {
    signed(&json!({ "sub": role }), SECRET)
}

#[track_caller]
pub fn refusal(setup: Setup) -> String {
    let command = setup.command();
    setup.refused(command)
}

/// `arguments` are separated by spaces.
#[track_caller]
pub fn openssl(folder: &Path, arguments: &str) -> Vec<u8> {
    let mut command = Command::new("openssl");
    let output = command
        .current_dir(folder)
        .args(arguments.split(' '))
        .output();
    let output = output.expect("the openssl command");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

pub struct Authority {
    pub folder: PathBuf,
}

impl Authority {
    pub fn new(setup: &Setup, name: &str) -> Self {
        let folder = setup.scratch().join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("extensions"), "subjectAltName=DNS:localhost").unwrap();
        openssl(
            &folder,
            &format!("req -x509 {NEW_KEY} -subj /CN={name} -keyout ca.key -out ca.pem"),
        );
        Self { folder }
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    /// Returns the path that `.pem` and `.key` complete.
    pub fn issue(&self, name: &str) -> String {
        self.issue_with(name, "-extfile extensions")
    }

    pub fn issue_with(&self, name: &str, options: &str) -> String {
        let subject = format!("-subj /O=Tests/CN={name}");
        openssl(
            &self.folder,
            &format!("req {NEW_KEY} {subject} -keyout {name}.key -out request"),
        );
        let signer = format!("-CA ca.pem -CAkey ca.key -CAcreateserial {options}");
        openssl(
            &self.folder,
            &format!("x509 -req -in request {signer} -out {name}.pem"),
        );
        self.file(name)
    }
}

pub fn with_tls(setup: Setup) -> (Setup, Authority) {
    let authority = Authority::new(&setup, "authority");
    let own = authority.issue("localhost");
    let setup = setup
        .set("brokerServicePortTls", 0)
        .set("webServicePortTls", 0)
        .set("tlsCertificateFilePath", format!("{own}.pem"))
        .set("tlsKeyFilePath", format!("{own}.key"))
        .set("tlsTrustCertsFilePath", authority.file("ca.pem"));
    (setup, authority)
}
