//! How one broker calls another.

mod http;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::http::Http;
use super::Member;

#[async_trait]
pub trait Transport: Send + Sync {
    /// Hands `request` to `Broker::answer` there. After an error, which says why, the call may or
    /// may not have been carried out.
    async fn call(&self, to: &Member, name: &'static str, request: Bytes) -> Result<Bytes, String>;
}
