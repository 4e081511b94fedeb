//! How one broker calls another.

mod http;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::http::Http;
use super::Member;
use crate::client::Socket;

/// Followed by the call's name.
pub const PEERS_PATH: &str = "/geminga/v1/peers/";
/// Under that path: becomes a connection of the binary protocol, for the client in the header.
pub const LINE: &str = "line";
pub const GUEST_HEADER: &str = "x-geminga-guest";
/// Of a request, and of a reply.
pub const MAX_CALL_BYTES: usize = 64 << 20;

#[async_trait]
pub trait Transport: Send + Sync {
    /// Hands `request` to `Broker::answer` there. After an error, which says why, the call may or
    /// may not have been carried out.
    async fn call(&self, to: &Member, name: &'static str, request: Bytes) -> Result<Bytes, String>;

    /// `guest` is the value of `GUEST_HEADER`.
    async fn open_line(&self, to: &Member, guest: &str) -> Result<Box<dyn Socket>, String>;

    /// Whether its port was closed or silent a moment ago.
    async fn is_down(&self, member: &Member) -> bool;
}
