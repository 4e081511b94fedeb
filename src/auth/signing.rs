//! Making keys and signing tokens, in Pulsar's encodings: a secret is its bytes, a private key is
//! PKCS #8 and a public key is X.509, both as DER.

use std::error::Error;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm::{self, *},
    EncodingKey,
};
use ring::{
    rand::{SecureRandom, SystemRandom},
    signature::{
        ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    },
};
use rsa::{
    pkcs8::{
        EncodePrivateKey, EncodePublicKey, PrivateKeyInfoRef, SubjectPublicKeyInfoRef,
        der::{
            Decode, Encode,
            asn1::{AnyRef, BitStringRef},
        },
    },
    rand_core::{TryCryptoRng, TryRng, utils::next_word_via_fill},
};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::Value;

use super::{
    SetupError,
    jwt::{self, Fields, HMAC, P256_OID, P384_OID, RSA},
    material,
};

type Failure = Box<dyn Error>;

#[derive(Debug, thiserror::Error)]
#[error("the system gives no random bytes")]
struct NoRandomness;

struct Random;

impl TryRng for Random {
    type Error = NoRandomness;

    fn try_next_u32(&mut self) -> Result<u32, NoRandomness> {
        next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, NoRandomness> {
        next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), NoRandomness> {
        SystemRandom::new().fill(bytes).map_err(|_| NoRandomness)
    }
}

impl TryCryptoRng for Random {}

fn secret_bytes(algorithm: Algorithm) -> Option<usize> {
    match algorithm {
        HS256 => Some(32),
        HS384 => Some(48),
        HS512 => Some(64),
        _ => None,
    }
}

pub fn create_secret(algorithm: Algorithm) -> Result<Vec<u8>, Failure> {
    let bytes = secret_bytes(algorithm).ok_or("a secret is for HS256, HS384 or HS512")?;
    let mut secret = vec![0; bytes];
    Random.try_fill_bytes(&mut secret)?;
    Ok(secret)
}

/// The private key and the public one.
pub fn create_pair(algorithm: Algorithm) -> Result<[Vec<u8>; 2], Failure> {
    let curve = match algorithm {
        RS256 | PS256 => return create_rsa_pair(2048),
        RS384 | PS384 => return create_rsa_pair(3072),
        RS512 | PS512 => return create_rsa_pair(4096),
        ES256 => &ECDSA_P256_SHA256_FIXED_SIGNING,
        ES384 => &ECDSA_P384_SHA384_FIXED_SIGNING,
        _ => return Err(format!("{algorithm:?} takes a secret, not a key pair").into()),
    };
    let random = SystemRandom::new();
    let private = EcdsaKeyPair::generate_pkcs8(curve, &random).map_err(|_| NoRandomness)?;
    let private = private.as_ref();
    let pair = EcdsaKeyPair::from_pkcs8(curve, private, &random).map_err(|it| it.to_string())?;
    let public = SubjectPublicKeyInfoRef {
        algorithm: PrivateKeyInfoRef::from_der(private)?.algorithm,
        subject_public_key: BitStringRef::from_bytes(pair.public_key().as_ref())?,
    };
    Ok([private.to_vec(), public.to_der()?])
}

fn create_rsa_pair(bits: usize) -> Result<[Vec<u8>; 2], Failure> {
    let key = rsa::PrivateKey::new(&mut Random, bits)?;
    let (private, public) = (
        key.to_pkcs8_der()?,
        key.as_public_key().to_public_key_der()?,
    );
    Ok([private.as_bytes().to_vec(), public.into_vec()])
}

/// An elliptic private key, encoded with its public key. Java leaves that out, and ring needs it.
#[expect(
    deprecated,
    reason = "ring derives a public key only while generating, so the private one poses as chance"
)]
fn with_public_key(info: &PrivateKeyInfoRef<'_>, algorithm: Algorithm) -> Option<Vec<u8>> {
    let named = info.algorithm.parameters_oid().ok()?.to_string();
    let (curve, length) = match (&*named, algorithm) {
        (P256_OID, ES256) => (&ECDSA_P256_SHA256_FIXED_SIGNING, 32_u8),
        (P384_OID, ES384) => (&ECDSA_P384_SHA384_FIXED_SIGNING, 48),
        _ => return None,
    };
    // RFC 5915: the version, which is 1, and then the key as an octet string.
    let fields = AnyRef::from_der(info.private_key.as_bytes()).ok()?.value();
    let rest = fields.strip_prefix(&[2, 1, 1, 4, length])?;
    let bytes = rest.get(..usize::from(length))?;
    let chance = ring::test::rand::FixedSliceRandom { bytes };
    let whole = EcdsaKeyPair::generate_pkcs8(curve, &chance).ok()?;
    Some(whole.as_ref().to_vec())
}

pub struct Signer {
    key: EncodingKey,
    algorithm: Algorithm,
}

impl Signer {
    /// Unless `wanted` is one for secrets, the algorithm is the strongest that the length allows.
    pub fn secret(
        option: &'static str,
        source: &str,
        wanted: Algorithm,
    ) -> Result<Self, SetupError> {
        let secret = jwt::read_secret(option, source)?;
        let fits = |it: &Algorithm| secret_bytes(*it).is_some_and(|least| secret.len() >= least);
        let algorithm = match HMAC.contains(&wanted) {
            true => Some(wanted).filter(fits),
            false => HMAC.into_iter().rfind(fits),
        };
        let short = || SetupError::new(option, format!("the secret is too short for {wanted:?}"));
        Ok(Self {
            algorithm: algorithm.ok_or_else(short)?,
            key: EncodingKey::from_secret(&secret),
        })
    }

    pub fn private(
        option: &'static str,
        source: &str,
        algorithm: Algorithm,
    ) -> Result<Self, SetupError> {
        let bytes = material::resolve(option, source)?;
        let der = PrivatePkcs8KeyDer::from_pem_slice(&bytes).unwrap_or_else(|_| bytes.into());
        let der = der.secret_pkcs8_der();
        let why = "expected an unencrypted PKCS #8 private key, as DER or PEM";
        let info = PrivateKeyInfoRef::from_der(der).map_err(|_| SetupError::new(option, why))?;
        let key = match algorithm {
            ES256 | ES384 => {
                let unfit = || SetupError::new(option, format!("this is no key for {algorithm:?}"));
                EncodingKey::from_ec_der(&with_public_key(&info, algorithm).ok_or_else(unfit)?)
            }
            _ if RSA.contains(&algorithm) => EncodingKey::from_rsa_der(info.private_key.as_bytes()),
            _ => {
                let why = format!("{algorithm:?} takes a secret, not a private key");
                return Err(SetupError::new(option, why));
            }
        };
        Ok(Self { key, algorithm })
    }

    pub fn sign(&self, mut header: Fields, claims: Fields) -> Result<String, Failure> {
        let algorithm = self.algorithm;
        header.insert("alg".into(), format!("{algorithm:?}").into());
        let encode = |fields| URL_SAFE_NO_PAD.encode(Value::Object(fields).to_string());
        let signed = [header, claims].map(encode).join(".");
        let signature = jsonwebtoken::crypto::sign(signed.as_bytes(), &self.key, algorithm);
        let signature = signature.map_err(|_| {
            format!("the key cannot sign with {algorithm:?}, which takes an RSA key of 2048 to 4096 bits")
        })?;
        Ok(format!("{signed}.{signature}"))
    }
}
