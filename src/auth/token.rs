//! The provider for tokens that are signed with one secret or one key pair.

use super::{
    Caller, Rejection, SetupError,
    jwt::{self, Jwt, Key},
};
use crate::config::Config;

pub struct Tokens {
    key: Key,
    role_claim: String,
    /// The claim, and the value that it must hold.
    audience: Option<(String, String)>,
    skew_ms: u64,
}

impl Tokens {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        let settings = &config.security;
        let key = match (&settings.token_secret_key, &settings.token_public_key) {
            (Some(secret), _) => Key::secret("tokenSecretKey", secret.reveal())?,
            (None, Some(public)) => {
                let algorithm = jwt::algorithm("tokenPublicAlg", &settings.token_public_alg)?;
                Key::public("tokenPublicKey", public, algorithm)?
            }
            (None, None) => {
                let why = "AuthenticationProviderToken needs this or tokenPublicKey";
                return Err(SetupError::new("tokenSecretKey", why));
            }
        };
        let audience = match (&settings.token_audience_claim, &settings.token_audience) {
            (Some(_), None) => {
                return Err(SetupError::new("tokenAudienceClaim", "needs tokenAudience"));
            }
            (claim, audience) => {
                let claim = claim.as_deref().unwrap_or("aud");
                audience.clone().map(|it| (claim.to_owned(), it))
            }
        };
        Ok(Self {
            key,
            role_claim: settings.token_auth_claim.clone(),
            audience,
            skew_ms: u64::from(settings.token_allowed_clock_skew_seconds) * 1000,
        })
    }

    /// No claim but the role is required.
    pub fn identify(&self, jwt: &Jwt<'_>, now_ms: u64) -> Result<Caller, Rejection> {
        self.key.verify(jwt)?;
        if let Some((claim, ours)) = &self.audience {
            jwt.check_audience(claim, std::slice::from_ref(ours))?;
        }
        jwt.caller(&self.role_claim, jwt.check_times(now_ms, self.skew_ms)?)
    }
}
