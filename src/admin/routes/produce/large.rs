//! Bodies that may be larger than other routes allow, within a budget of memory.

use axum::{body::HttpBody, extract::Request};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::admin::{error::Refusal, extract::read_body};

const BUDGET_BYTES: usize = 32 << 20;
/// The limit on connections bounds these, and so they never wait behind large ones.
const SMALL_BYTES: usize = 64 << 10;

static BUDGET: Semaphore = Semaphore::const_new(BUDGET_BYTES);

/// To be kept for as long as what was read from it.
pub struct LargeBody {
    bytes: Bytes,
    _share: Option<SemaphorePermit<'static>>,
}

impl LargeBody {
    /// Waits until the budget has room.
    pub async fn read(request: Request, limit: usize) -> Result<Self, Refusal> {
        let announced = request.body().size_hint().upper();
        let size = announced.map_or(limit, |it| it.min(limit as u64) as usize);
        let mut share = match size {
            ..=SMALL_BYTES => None,
            _ => BUDGET.acquire_many(size as u32).await.ok(),
        };
        let bytes = read_body(request, limit).await?;
        // A body in chunks has taken a share for the limit.
        drop((share.as_mut()).and_then(|it| it.split(size.saturating_sub(bytes.len()))));
        Ok(Self {
            bytes,
            _share: share,
        })
    }

    pub fn take_json<T: DeserializeOwned>(&mut self, what: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&std::mem::take(&mut self.bytes)).map_err(|error| {
            Refusal::bad_request(format!("the body is not {what} in JSON: {error}"))
        })
    }
}
