//! JSON Web Tokens, signed with one secret or one key pair. The key decides which algorithms count,
//! so a token cannot choose to have a public key taken for a secret.

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::{Map, Value};
use x509_cert::{der::Decode, spki::SubjectPublicKeyInfoRef};

use super::{Caller, Rejection, SetupError, material};
use crate::config::Config;

const MIN_SECRET_BYTES: usize = 32;
const RSA_OID: &str = "1.2.840.113549.1.1.1";
const P256_OID: &str = "1.2.840.10045.3.1.7";
const P384_OID: &str = "1.3.132.0.34";
/// Less than the encoding of any 2048-bit key, and more than that of a 1536-bit one.
const MIN_RSA_KEY_BYTES: usize = 260;

pub struct Tokens {
    key: DecodingKey,
    validation: Validation,
    role_claim: String,
    /// The claim, and the value that it must hold.
    audience: Option<(String, String)>,
    skew_ms: u64,
}

impl Tokens {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        let (key, algorithms) = match (
            &config.security.token_secret_key,
            &config.security.token_public_key,
        ) {
            (Some(secret), _) => secret_key(secret.reveal())?,
            (None, Some(public)) => public_key(public, &config.security.token_public_alg)?,
            (None, None) => {
                let why = "AuthenticationProviderToken needs this or tokenPublicKey";
                return Err(SetupError::new("tokenSecretKey", why));
            }
        };
        let audience = match (
            &config.security.token_audience_claim,
            &config.security.token_audience,
        ) {
            (Some(_), None) => {
                return Err(SetupError::new("tokenAudienceClaim", "needs tokenAudience"));
            }
            (claim, audience) => {
                let claim = claim.as_deref().unwrap_or("aud");
                audience.clone().map(|it| (claim.to_owned(), it))
            }
        };
        // The library checks only the signature: times follow the broker's clock, and no claim but
        // the role is required.
        let mut validation = Validation::default();
        validation.algorithms = algorithms;
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_aud) = (false, false);
        Ok(Self {
            key,
            validation,
            role_claim: config.security.token_auth_claim.clone(),
            audience,
            skew_ms: u64::from(config.security.token_allowed_clock_skew_seconds) * 1000,
        })
    }

    pub fn identify(&self, token: &[u8], now_ms: u64) -> Result<Caller, Rejection> {
        let token = String::from_utf8_lossy(token.trim_ascii());
        let decoded = jsonwebtoken::decode(&token, &self.key, &self.validation);
        let decoded = decoded.map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => Rejection("the token's signature does not match"),
            ErrorKind::InvalidAlgorithm => Rejection("the token's algorithm does not fit the key"),
            _ => Rejection("the token is malformed"),
        })?;
        let claims: Map<String, Value> = decoded.claims;
        if time_ms(&claims, "nbf")?.is_some_and(|start| start > now_ms + self.skew_ms) {
            return Err(Rejection("the token is not valid yet"));
        }
        if let Some((claim, ours)) = &self.audience
            && !values(&claims, claim).iter().any(|given| given == ours)
        {
            return Err(Rejection("the token is for another audience"));
        }
        let role = values(&claims, &self.role_claim).first();
        let role = role.and_then(Value::as_str);
        let end = time_ms(&claims, "exp")?.map(|end| end.saturating_add(self.skew_ms));
        Caller::new(role.ok_or(Rejection("the token names no role"))?, end)
    }
}

/// A claim may hold one value or a list.
fn values<'a>(claims: &'a Map<String, Value>, name: &str) -> &'a [Value] {
    match claims.get(name) {
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_ref(one),
        None => &[],
    }
}

fn time_ms(claims: &Map<String, Value>, name: &str) -> Result<Option<u64>, Rejection> {
    match claims
        .get(name)
        .filter(|it| !it.is_null())
        .map(Value::as_f64)
    {
        Some(Some(seconds)) => Ok(Some((seconds * 1000.0) as u64)),
        Some(None) => Err(Rejection("a time in the token is not a number")),
        None => Ok(None),
    }
}

fn secret_key(source: &str) -> Result<(DecodingKey, Vec<Algorithm>), SetupError> {
    use Algorithm::{HS256, HS384, HS512};
    const KEY: &str = "tokenSecretKey";
    let secret = material::resolve(KEY, source)?;
    if secret.len() < MIN_SECRET_BYTES {
        let why = format!("the secret must have at least {MIN_SECRET_BYTES} bytes");
        return Err(SetupError::new(KEY, why));
    }
    Ok((DecodingKey::from_secret(&secret), vec![HS256, HS384, HS512]))
}

fn public_key(source: &str, algorithm: &str) -> Result<(DecodingKey, Vec<Algorithm>), SetupError> {
    use Algorithm::{ES256, ES384, PS256, PS384, PS512, RS256, RS384, RS512};
    const KEY: &str = "tokenPublicKey";
    const RSA: [Algorithm; 6] = [RS256, RS384, RS512, PS256, PS384, PS512];
    let (oid, algorithms) = match algorithm.to_ascii_uppercase().parse() {
        Ok(one) if RSA.contains(&one) => (RSA_OID, RSA.to_vec()),
        Ok(ES256) => (P256_OID, vec![ES256]),
        Ok(ES384) => (P384_OID, vec![ES384]),
        _ => {
            let why = format!(
                "{algorithm:?} is not supported; expected RS256, RS384, RS512, PS256, PS384, \
                 PS512, ES256 or ES384"
            );
            return Err(SetupError::new("tokenPublicAlg", why));
        }
    };
    let bytes = material::resolve(KEY, source)?;
    let der = SubjectPublicKeyInfoDer::from_pem_slice(&bytes).unwrap_or_else(|_| bytes.into());
    let info = SubjectPublicKeyInfoRef::from_der(&der)
        .map_err(|_| SetupError::new(KEY, "expected an X.509 public key, as DER or PEM"))?;
    // An elliptic key is told by its curve.
    let kind = (info.algorithm.parameters_oid()).unwrap_or(info.algorithm.oid);
    if kind.to_string() != oid {
        let why = format!("this is no key for tokenPublicAlg={algorithm}");
        return Err(SetupError::new(KEY, why));
    }
    let key = match (oid, info.subject_public_key.raw_bytes()) {
        (RSA_OID, key) if key.len() < MIN_RSA_KEY_BYTES => {
            return Err(SetupError::new(KEY, "an RSA key needs at least 2048 bits"));
        }
        (RSA_OID, key) => DecodingKey::from_rsa_der(key),
        (_, point) => DecodingKey::from_ec_der(point),
    };
    Ok((key, algorithms))
}
