//! JSON Web Tokens and the keys that verify them. The key decides which algorithms count, so a token
//! cannot choose to have a public key taken for a secret.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm::{self, *},
    DecodingKey,
};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::{Map, Value};
use x509_cert::{der::Decode, spki::SubjectPublicKeyInfoRef};

use super::{Caller, Rejection, SetupError, material};

pub const HMAC: [Algorithm; 3] = [HS256, HS384, HS512];
pub(super) const RSA: [Algorithm; 6] = [RS256, RS384, RS512, PS256, PS384, PS512];
const MIN_SECRET_BYTES: usize = 32;
const RSA_OID: &str = "1.2.840.113549.1.1.1";
pub(super) const P256_OID: &str = "1.2.840.10045.3.1.7";
pub(super) const P384_OID: &str = "1.3.132.0.34";
/// Less than the encoding of any 2048-bit key, and more than that of a 1536-bit one.
const MIN_RSA_KEY_BYTES: usize = 260;

pub type Fields = Map<String, Value>;

/// A token that is well formed. Nothing in it counts until a key has verified it.
pub struct Jwt<'a> {
    pub header: Fields,
    pub claims: Fields,
    signed: &'a str,
    signature: &'a str,
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Result<Self, Rejection> {
        let fields = |part| serde_json::from_slice(&decode(part)?).ok();
        let split = || {
            let (signed, signature) = token.trim_ascii().rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some(Self {
                header: fields(header)?,
                claims: fields(claims)?,
                signed,
                signature,
            })
        };
        split().ok_or(Rejection("the token is malformed"))
    }

    /// A claim may hold one value or a list.
    pub(super) fn values(&self, claim: &str) -> &[Value] {
        match self.claims.get(claim) {
            Some(Value::Array(items)) => items,
            None | Some(Value::Null) => &[],
            Some(one) => std::slice::from_ref(one),
        }
    }

    pub(super) fn check_audience(&self, claim: &str, ours: &[String]) -> Result<(), Rejection> {
        let is_ours = |given: &Value| ours.iter().any(|it| given == it);
        let found = self.values(claim).iter().any(is_ours).then_some(());
        found.ok_or(Rejection("the token is for another audience"))
    }

    fn time_ms(&self, claim: &str) -> Result<Option<u64>, Rejection> {
        let time = self.claims.get(claim).filter(|it| !it.is_null());
        match time.map(Value::as_f64) {
            Some(Some(seconds)) => Ok(Some((seconds * 1000.0) as u64)),
            Some(None) => Err(Rejection("a time in the token is not a number")),
            None => Ok(None),
        }
    }

    pub(super) fn check_begun(&self, claim: &str, latest_ms: u64) -> Result<(), Rejection> {
        if self.time_ms(claim)?.is_some_and(|start| start > latest_ms) {
            return Err(Rejection("the token is not valid yet"));
        }
        Ok(())
    }

    /// When the token ends, if it is valid now.
    pub fn check_times(&self, now_ms: u64, skew_ms: u64) -> Result<Option<u64>, Rejection> {
        self.check_begun("nbf", now_ms + skew_ms)?;
        match self.time_ms("exp")?.map(|end| end.saturating_add(skew_ms)) {
            Some(end) if end <= now_ms => Err(Rejection("the token has expired")),
            end => Ok(end),
        }
    }

    /// Of several roles, the first counts.
    pub(super) fn caller(&self, claim: &str, end_ms: Option<u64>) -> Result<Caller, Rejection> {
        let role = self.values(claim).first().and_then(Value::as_str);
        Caller::new(role.ok_or(Rejection("the token names no role"))?, end_ms)
    }
}

/// `setting` is the key or option that has named it, here and below.
pub fn algorithm(setting: &'static str, name: &str) -> Result<Algorithm, SetupError> {
    let known = name.to_ascii_uppercase().parse().ok();
    known.filter(|it| *it != EdDSA).ok_or_else(|| {
        let why = format!(
            "{name:?} is not supported; expected RS256, RS384, RS512, PS256, PS384, PS512, ES256 \
             or ES384, or for a secret HS256, HS384 or HS512"
        );
        SetupError::new(setting, why)
    })
}

pub(super) fn read_secret(setting: &'static str, source: &str) -> Result<Vec<u8>, SetupError> {
    let secret = material::resolve(setting, source)?;
    if secret.len() < MIN_SECRET_BYTES {
        let why = format!("the secret must have at least {MIN_SECRET_BYTES} bytes");
        return Err(SetupError::new(setting, why));
    }
    Ok(secret)
}

#[derive(Clone)]
pub struct Key {
    key: DecodingKey,
    /// All of the key's own family, which the library takes on trust.
    algorithms: Vec<Algorithm>,
}

impl Key {
    pub fn secret(setting: &'static str, source: &str) -> Result<Self, SetupError> {
        Ok(Self {
            key: DecodingKey::from_secret(&read_secret(setting, source)?),
            algorithms: HMAC.to_vec(),
        })
    }

    pub fn public(
        setting: &'static str,
        source: &str,
        algorithm: Algorithm,
    ) -> Result<Self, SetupError> {
        let refused = |why: &str| SetupError::new(setting, why);
        let bytes = material::resolve(setting, source)?;
        let der = SubjectPublicKeyInfoDer::from_pem_slice(&bytes).unwrap_or_else(|_| bytes.into());
        let info = SubjectPublicKeyInfoRef::from_der(&der)
            .map_err(|_| refused("expected an X.509 public key, as DER or PEM"))?;
        // An elliptic key is told by its curve.
        let kind = (info.algorithm.parameters_oid()).unwrap_or(info.algorithm.oid);
        let raw = info.subject_public_key.raw_bytes();
        let (key, algorithms) = match (&*kind.to_string(), algorithm) {
            (RSA_OID, _) if raw.len() < MIN_RSA_KEY_BYTES => {
                return Err(refused("an RSA key needs at least 2048 bits"));
            }
            (RSA_OID, _) if RSA.contains(&algorithm) => {
                (DecodingKey::from_rsa_der(raw), RSA.to_vec())
            }
            (P256_OID, ES256) | (P384_OID, ES384) => {
                (DecodingKey::from_ec_der(raw), vec![algorithm])
            }
            _ => return Err(refused(&format!("this is no key for {algorithm:?}"))),
        };
        Ok(Self { key, algorithms })
    }

    /// `None` for anything but a public signing key of a kind that we have.
    pub(super) fn from_jwk(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        let (key, mut algorithms) = match (text("kty")?, text("crv")) {
            ("RSA", _) => {
                let (modulus, exponent) = (decode(text("n")?)?, decode(text("e")?)?);
                // Some issuers leave Java's sign byte in.
                let modulus = modulus.strip_prefix(&[0]).unwrap_or(&modulus);
                let key = DecodingKey::from_rsa_raw_components(modulus, &exponent);
                (key, RSA.to_vec())
            }
            ("EC", Some(curve @ ("P-256" | "P-384"))) => {
                let key = DecodingKey::from_ec_components(text("x")?, text("y")?).ok()?;
                (key, vec![if curve == "P-256" { ES256 } else { ES384 }])
            }
            _ => return None,
        };
        algorithms.retain(|it| text("alg").is_none_or(|only| only.parse().ok() == Some(*it)));
        let signs = !algorithms.is_empty() && text("use").is_none_or(|it| it == "sig");
        signs.then_some(Self { key, algorithms })
    }

    pub fn verify(&self, jwt: &Jwt<'_>) -> Result<(), Rejection> {
        let named = jwt.header.get("alg").and_then(Value::as_str);
        let algorithm = named.and_then(|name| name.parse().ok());
        let algorithm = (algorithm.filter(|it| self.algorithms.contains(it)))
            .ok_or(Rejection("the token's algorithm does not fit the key"))?;
        let signed = jwt.signed.as_bytes();
        match jsonwebtoken::crypto::verify(jwt.signature, signed, &self.key, algorithm) {
            Ok(true) => Ok(()),
            _ => Err(Rejection("the token's signature does not match")),
        }
    }
}
