//! The provider for tokens of OpenID Connect issuers, whose keys are fetched and cached.
//!
//! A token chooses among the configured issuers and never gives an address. An issuer has one fetch
//! at a time and rests after each, however many tokens ask.

mod fetch;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::OwnedMutexGuard,
    task::{JoinHandle, spawn_blocking},
    time::Instant,
};

pub(super) use self::fetch::Fetcher;
use self::fetch::KeySet;
use super::{
    Caller, Rejection, SetupError,
    jwt::{Jwt, Key},
};
use crate::config::Config;

pub const UNKNOWN_ISSUER: Rejection = Rejection("the token's issuer is not allowed");
/// The least time between two fetches from one issuer.
const REST: Duration = Duration::from_secs(1);

pub struct OpenId {
    issuers: Vec<Arc<Issuer>>,
    fetcher: Arc<Fetcher>,
    audiences: Vec<String>,
    role_claim: String,
    leeway_ms: u64,
    /// The ages at which keys are fetched anew: when they are used, and for an unknown id.
    refresh_age: Duration,
    miss_age: Duration,
    max_age: Duration,
}

struct Issuer {
    url: String,
    keys: Mutex<Option<(KeySet, Instant)>>,
    /// Held during a fetch. It has the time at which the last one ended.
    turn: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl OpenId {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        const ISSUERS: &str = "openIDAllowedTokenIssuers";
        let settings = &config.security;
        let urls = &settings.open_id_allowed_token_issuers;
        let audiences = &settings.open_id_allowed_audiences;
        for (key, list) in [(ISSUERS, urls), ("openIDAllowedAudiences", audiences)] {
            if list.is_empty() {
                let why = "AuthenticationProviderOpenID needs at least one";
                return Err(SetupError::new(key, why));
            }
        }
        let fetcher = Fetcher::load(config)?;
        let issuer = |url: &String| {
            (fetcher.check_url(url)).map_err(|why| SetupError::new(ISSUERS, why))?;
            Ok(Arc::new(Issuer {
                url: url.clone(),
                keys: Mutex::default(),
                turn: Arc::default(),
            }))
        };
        let seconds = |count: u32| Duration::from_secs(count.into());
        Ok(Self {
            issuers: urls.iter().map(issuer).collect::<Result<_, SetupError>>()?,
            fetcher: Arc::new(fetcher),
            audiences: audiences.clone(),
            role_claim: settings.open_id_role_claim.clone(),
            leeway_ms: u64::from(settings.open_id_accepted_time_leeway_seconds) * 1000,
            refresh_age: seconds(settings.open_id_cache_refresh_after_write_seconds),
            miss_age: seconds(settings.open_id_key_id_cache_miss_refresh_seconds),
            max_age: seconds(settings.open_id_cache_expiration_seconds),
        })
    }

    fn issuer(&self, jwt: &Jwt<'_>) -> Option<&Arc<Issuer>> {
        let named = jwt.claims.get("iss")?;
        self.issuers.iter().find(|it| *named == it.url)
    }

    pub fn knows_issuer(&self, jwt: &Jwt<'_>) -> bool {
        self.issuer(jwt).is_some()
    }

    /// The claims come first, so that a token that is no good anyway causes no fetch.
    pub async fn identify(&self, jwt: &Jwt<'_>, now_ms: u64) -> Result<Caller, Rejection> {
        let issuer = self.issuer(jwt).ok_or(UNKNOWN_ISSUER)?;
        if (["sub", "iat", "exp"].iter()).any(|claim| jwt.values(claim).is_empty()) {
            return Err(Rejection("the token lacks sub, iat or exp"));
        }
        jwt.check_audience("aud", &self.audiences)?;
        jwt.check_begun("iat", now_ms + self.leeway_ms)?;
        let caller = jwt.caller(&self.role_claim, jwt.check_times(now_ms, self.leeway_ms)?)?;
        let id = jwt.header.get("kid").and_then(Value::as_str);
        self.key(issuer, id).await?.verify(jwt)?;
        Ok(caller)
    }

    /// The key if it is there, and the age of all, unless there are none that may be used.
    fn cached(&self, issuer: &Issuer, id: Option<&str>) -> Option<(Option<Key>, Duration)> {
        let cached = issuer.keys.lock();
        let (keys, fetched) = cached.as_ref()?;
        let age = fetched.elapsed();
        (age < self.max_age).then(|| (keys.find(id).cloned(), age))
    }

    async fn key(&self, issuer: &Arc<Issuer>, id: Option<&str>) -> Result<Key, Rejection> {
        if let Some((Some(key), age)) = self.cached(issuer, id) {
            if age >= self.refresh_age
                && let Ok(turn) = issuer.turn.clone().try_lock_owned()
            {
                self.fetch(issuer, turn);
            }
            return Ok(key);
        }
        let asked = Instant::now();
        let turn = issuer.turn.clone().lock_owned().await;
        // A fetch that has ended meanwhile serves all who have waited for it.
        let wanted = turn.is_none_or(|ended| ended < asked)
            && (self.cached(issuer, id)).is_none_or(|(_, age)| age >= self.miss_age);
        if wanted && let Some(fetching) = self.fetch(issuer, turn) {
            let _ = fetching.await;
        }
        let unavailable = Rejection("the issuer's keys cannot be fetched; see the broker's log");
        let (key, _) = self.cached(issuer, id).ok_or(unavailable)?;
        key.ok_or(Rejection("the issuer has no key with the token's id"))
    }

    /// `None` while the issuer rests. The fetch goes on even if its client leaves.
    fn fetch(
        &self,
        issuer: &Arc<Issuer>,
        mut turn: OwnedMutexGuard<Option<Instant>>,
    ) -> Option<JoinHandle<()>> {
        if turn.is_some_and(|ended| ended.elapsed() < REST) {
            return None;
        }
        let (issuer, fetcher) = (issuer.clone(), self.fetcher.clone());
        Some(spawn_blocking(move || {
            let fetched = fetcher.keys(&issuer.url);
            let ended = *turn.insert(Instant::now());
            match fetched {
                Ok(keys) => *issuer.keys.lock() = Some((keys, ended)),
                Err(why) => tracing::warn!("cannot fetch the keys of {}: {why}", issuer.url),
            }
        }))
    }
}
