//! `geminga tokens`, with the commands and options of `pulsar tokens`.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use clap::{ArgGroup, Args, Parser};
use jsonwebtoken::Algorithm;
use serde_json::Value;

use super::Failure;
use crate::{
    auth::{
        SetupError,
        jwt::{self, Fields, Jwt, Key},
        signing::{self, Signer},
    },
    clock::{Clock, SystemClock},
};

const OWNER_ONLY: u32 = 0o600;

// Parsed in a second step, since clap would read Pulsar's `-sk` as `-s k`.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// Make keys and tokens, and check tokens. A KEY is a file: or data: URL, a path, or base64.
#[derive(Parser)]
#[command(bin_name = "geminga tokens", no_binary_name = true)]
enum Command {
    /// Make a secret, for tokenSecretKey.
    CreateSecretKey {
        /// HS256, HS384 or HS512.
        #[arg(short, long = "signature-algorithm", default_value = "HS256", value_parser = algorithm)]
        algorithm: Algorithm,
        /// Write it to this file rather than to standard output.
        #[arg(short, long)]
        output: Option<PathBuf>,
        /// Write it as base64.
        #[arg(short, long)]
        base64: bool,
    },
    /// Make a private key, and its public key for tokenPublicKey.
    CreateKeyPair {
        #[command(flatten)]
        kind: Kind,
        #[arg(long, value_name = "FILE")]
        output_private_key: PathBuf,
        #[arg(long, value_name = "FILE")]
        output_public_key: PathBuf,
    },
    /// Make a token.
    #[command(group = ArgGroup::new("key").required(true))]
    Create {
        #[command(flatten)]
        kind: Kind,
        /// The role.
        #[arg(short, long)]
        subject: String,
        /// How long it lasts, such as 90s, 30m, 12h, 7d, 2w or 1y. Otherwise it never expires.
        #[arg(short, long, value_parser = seconds)]
        expiry_time: Option<u64>,
        /// Sign with this secret. Also -sk.
        #[arg(long, value_name = "KEY", alias = "sk", group = "key")]
        secret_key: Option<String>,
        /// Sign with this private key. Also -pk.
        #[arg(long, value_name = "KEY", alias = "pk", group = "key")]
        private_key: Option<String>,
        /// A field for the token's header. It may be repeated. Also -hs.
        #[arg(long, value_name = "NAME=VALUE", alias = "hs", value_parser = field)]
        headers: Vec<(String, Value)>,
    },
    /// Print a token's header and claims, without checking it.
    Show(Source),
    /// Check a token's signature and times, and print its claims.
    #[command(group = ArgGroup::new("key").required(true))]
    Validate {
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        source: Source,
        /// Check against this secret. Also -sk.
        #[arg(long, value_name = "KEY", alias = "sk", group = "key")]
        secret_key: Option<String>,
        /// Check against this public key. Also -pk.
        #[arg(long, value_name = "KEY", alias = "pk", group = "key")]
        public_key: Option<String>,
    },
}

#[derive(Args)]
struct Kind {
    /// For a key pair: RS256, RS384, RS512, PS256, PS384, PS512, ES256 or ES384.
    #[arg(short, long = "signature-algorithm", default_value = "RS256", value_parser = algorithm)]
    algorithm: Algorithm,
}

#[derive(Args)]
struct Source {
    /// The token. Without it or one of the options, the variable TOKEN is read.
    token: Option<String>,
    /// Read the token from standard input.
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Read the token from this file.
    #[arg(short = 'f', long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Source {
    fn read(self) -> Result<String, Failure> {
        Ok(match (self.token, self.token_file) {
            (Some(token), _) => token,
            _ if self.stdin => io::stdin().lines().next().transpose()?.unwrap_or_default(),
            (_, Some(path)) => fs::read_to_string(&path)
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?,
            (None, None) => env::var("TOKEN").map_err(
                |_| "give the token as an argument, by --stdin or --token-file, or in TOKEN",
            )?,
        })
    }
}

fn algorithm(name: &str) -> Result<Algorithm, SetupError> {
    jwt::algorithm("algorithm", name)
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    const DAY: u64 = 24 * 3600;
    let count = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[count.len()..].to_ascii_lowercase() {
        "" | "s" => Some(1),
        "m" => Some(60),
        "h" => Some(3600),
        "d" => Some(DAY),
        "w" => Some(7 * DAY),
        "y" => Some(365 * DAY),
        _ => None,
    };
    let both = count.parse::<u32>().ok().zip(unit);
    let seconds = both.map(|(count, unit)| u64::from(count) * unit);
    seconds.ok_or("expected a whole number and one of s, m, h, d, w and y")
}

fn field(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn with_two_dashes(argument: String) -> String {
    match argument.split('=').next() {
        Some("-sk" | "-pk" | "-hs") => format!("-{argument}"),
        _ => argument,
    }
}

pub fn run(options: Options) -> Result<(), Failure> {
    let now_ms = SystemClock.now_ms();
    let output = match Command::parse_from(options.arguments.into_iter().map(with_two_dashes)) {
        Command::CreateSecretKey {
            algorithm,
            output,
            base64,
        } => {
            let mut secret = signing::create_secret(algorithm)?;
            if base64 {
                secret = STANDARD.encode(secret).into();
            }
            match output {
                Some(path) => return write_key(&path, &secret),
                None => secret,
            }
        }
        Command::CreateKeyPair {
            kind,
            output_private_key,
            output_public_key,
        } => {
            if output_private_key == output_public_key {
                return Err("the two keys need a file each".into());
            }
            let [private, public] = signing::create_pair(kind.algorithm)?;
            write_key(&output_public_key, &public)?;
            return write_key(&output_private_key, &private);
        }
        Command::Create {
            kind: Kind { algorithm },
            subject,
            expiry_time,
            secret_key,
            private_key,
            headers,
        } => {
            let signer = match (secret_key, private_key.unwrap_or_default()) {
                (Some(secret), _) => Signer::secret("--secret-key", &secret, algorithm)?,
                (None, private) => Signer::private("--private-key", &private, algorithm)?,
            };
            let mut claims = Fields::from_iter([("sub".into(), subject.into())]);
            claims.extend(expiry_time.map(|it| ("exp".into(), (now_ms / 1000 + it).into())));
            (signer.sign(Fields::from_iter(headers), claims)? + "\n").into()
        }
        Command::Show(source) => {
            let token = source.read()?;
            let jwt = Jwt::parse(&token).map_err(|why| why.0)?;
            let (header, claims) = (Value::Object(jwt.header), Value::Object(jwt.claims));
            format!("{header}\n---\n{claims}\n").into()
        }
        Command::Validate {
            kind,
            source,
            secret_key,
            public_key,
        } => {
            let key = match (secret_key, public_key.unwrap_or_default()) {
                (Some(secret), _) => Key::secret("--secret-key", &secret)?,
                (None, public) => Key::public("--public-key", &public, kind.algorithm)?,
            };
            let token = source.read()?;
            let valid = Jwt::parse(&token).and_then(|jwt| {
                key.verify(&jwt)?;
                jwt.check_times(now_ms, 0).map(|_| jwt.claims)
            });
            format!("{}\n", Value::Object(valid.map_err(|why| why.0)?)).into()
        }
    };
    let mut stdout = io::stdout();
    stdout.write_all(&output)?;
    Ok(stdout.flush()?)
}

fn write_key(path: &Path, key: &[u8]) -> Result<(), Failure> {
    let write = || {
        let mut options = File::options();
        options.write(true).create(true).truncate(true);
        let mut file = options.mode(OWNER_ONLY).open(path)?;
        // A file that was there keeps its mode otherwise. A pipe or a terminal is left as it is.
        if !file.metadata()?.is_file() {
            return file.write_all(key);
        }
        file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        file.write_all(key)?;
        file.sync_all()
    };
    Ok(write().map_err(|cause| format!("cannot write {}: {cause}", path.display()))?)
}
