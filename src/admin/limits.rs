//! How many requests are served, and how large and slow their bodies may be.

use std::time::Duration;

use axum::{
    body::{Bytes, to_bytes},
    extract::Request,
    http::StatusCode,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::error::Refusal;
use crate::config::Config;

/// Pulsar's settings say "no limit" with 0 or less.
pub fn limit(setting: i64) -> usize {
    let given = usize::try_from(setting).ok().filter(|&it| it > 0);
    given.unwrap_or(Semaphore::MAX_PERMITS)
}

pub struct Limits {
    pub body: BodyLimit,
    turns: Semaphore,
    per_second: Option<f64>,
    /// How many requests may come at once, as of that time.
    allowance: Mutex<(f64, Instant)>,
}

/// It is among each request's extensions.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    bytes: usize,
    pub time: Duration,
}

impl BodyLimit {
    /// Their route has a limit of its own.
    pub fn for_peers(self) -> Self {
        Self {
            bytes: usize::MAX,
            ..self
        }
    }
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let settings = &config.security;
        Self {
            body: BodyLimit {
                bytes: limit(settings.http_max_request_size),
                time: Duration::from_millis(settings.http_server_idle_timeout.into()),
            },
            turns: Semaphore::new(limit(settings.max_concurrent_http_requests)),
            per_second: (settings.http_requests_limit_enabled)
                .then_some(settings.http_requests_max_per_second),
            allowance: Mutex::new((f64::MAX, Instant::now())),
        }
    }

    /// Up to a second's worth may come at once.
    pub fn check_rate(&self) -> Result<(), Refusal> {
        let Some(rate) = self.per_second else {
            return Ok(());
        };
        let mut allowance = self.allowance.lock();
        let ((left, since), now) = (*allowance, Instant::now());
        let left = (left + (now - since).as_secs_f64() * rate).min(rate.max(1.0));
        if left < 1.0 {
            let reason = format!("httpRequestsMaxPerSecond is {rate}");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        *allowance = (left - 1.0, now);
        Ok(())
    }

    /// Refuses a body that is announced as too large, and then waits for the request's turn.
    pub async fn admit(&self, announced: u64) -> Result<Option<SemaphorePermit<'_>>, Refusal> {
        if announced > self.body.bytes as u64 {
            let reason = format!("httpMaxRequestSize is {} bytes", self.body.bytes);
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        Ok(self.turns.acquire().await.ok())
    }
}

/// The one way to read a body. `max_bytes` is the route's own limit, which the settings may lower.
pub async fn read_body(request: Request, max_bytes: usize) -> Result<Bytes, Refusal> {
    let BodyLimit { bytes, time } = *request.extensions().get().expect("the guard adds it");
    let max_bytes = max_bytes.min(bytes);
    let read = timeout(time, to_bytes(request.into_body(), max_bytes)).await;
    let read = read.map_err(|_| {
        let reason = format!("the body took over {} ms", time.as_millis());
        Refusal::new(StatusCode::REQUEST_TIMEOUT, reason)
    })?;
    read.map_err(|error| {
        let reason = format!("cannot read a body of up to {max_bytes} bytes: {error}");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    })
}
