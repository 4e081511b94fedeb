//! User names and passwords, against an htpasswd list with Apache's MD5 hashes.

use std::collections::HashMap;

use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::{Caller, Rejection, SetupError, material};
use crate::config::Config;

const KEY: &str = "basicAuthConf";
const MAGIC: &str = "$apr1$";
const HASH_CHARS: usize = 22;
/// As for `htpasswd`. The work of hashing grows with the length.
const MAX_PASSWORD_BYTES: usize = 255;

struct Entry {
    salt: String,
    hash: String,
}

pub struct Passwords(HashMap<String, Entry>);

impl Passwords {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        let missing = || SetupError::new(KEY, "AuthenticationProviderBasic needs an htpasswd file");
        let source = config
            .security
            .basic_auth_conf
            .as_ref()
            .ok_or_else(missing)?;
        let bytes = material::resolve(KEY, source.reveal())?;
        let mut users = HashMap::new();
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (user, entry) = parse(line).ok_or_else(|| {
                let why = format!(
                    "line {number} is not user:$apr1$salt$hash; no other hash is supported, so \
                     write it with `htpasswd -m`"
                );
                SetupError::new(KEY, why)
            })?;
            users.insert(user.to_owned(), entry);
        }
        Ok(Self(users))
    }

    /// `credentials` is `user:password`. An unknown user takes as long as a wrong password.
    pub fn identify(&self, credentials: &[u8]) -> Result<Caller, Rejection> {
        let wrong = || Rejection("unknown user or wrong password");
        let text = str::from_utf8(credentials).map_err(|_| wrong())?;
        let (user, password) = text.split_once(':').ok_or_else(wrong)?;
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(wrong());
        }
        let (salt, hash) = match self.0.get(user) {
            Some(entry) => (&*entry.salt, &*entry.hash),
            None => ("........", ""),
        };
        let given = apr1(password.as_bytes(), salt.as_bytes());
        if bool::from(given.ct_eq(hash.as_bytes())) {
            Caller::new(user, None)
        } else {
            Err(wrong())
        }
    }
}

fn parse(line: &str) -> Option<(&str, Entry)> {
    let (user, stored) = line.split_once(':')?;
    let (salt, hash) = stored.strip_prefix(MAGIC)?.split_once('$')?;
    let (salt, hash) = (salt.to_owned(), hash.to_owned());
    (salt.len() <= 8 && hash.len() == HASH_CHARS).then_some((user, Entry { salt, hash }))
}

/// The part of an MD5-crypt hash after its salt.
fn apr1(password: &[u8], salt: &[u8]) -> Vec<u8> {
    const ALPHABET: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const BYTE_ORDER: [usize; 16] = [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11];
    let md5 = |parts: &[&[u8]]| -> [u8; 16] {
        let hasher = parts.iter().fold(Md5::new(), Md5::chain_update);
        hasher.finalize().into()
    };
    let filler = md5(&[password, salt, password]).into_iter().cycle();
    let mut tail: Vec<u8> = filler.take(password.len()).collect();
    let mut length = password.len();
    while length > 0 {
        tail.push(if length % 2 == 1 { 0 } else { password[0] });
        length /= 2;
    }
    let mut digest = md5(&[password, MAGIC.as_bytes(), salt, &tail]);
    for round in 0..1000 {
        let (first, last) = match round % 2 {
            0 => (&digest[..], password),
            _ => (password, &digest[..]),
        };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let middle = if round % 7 == 0 { &[] } else { password };
        digest = md5(&[first, salt, middle, last]);
    }
    let bits = u128::from_le_bytes(BYTE_ORDER.map(|index| digest[index]));
    let letter = |place| ALPHABET[(bits >> (6 * place)) as usize % 64];
    (0..HASH_CHARS).map(letter).collect()
}
