//! The outbound Pulsar client. It speaks to any broker of the protocol.
//!
//! A producer or consumer owns its sockets and has no task of its own: the caller queues work with
//! plain calls and awaits one method that moves bytes both ways and answers pings. So a message
//! costs no allocation, future or hop between tasks. After an error the caller opens a new one.

mod batch;
mod connection;
mod consumer;
mod error;
mod http;
mod lookup;
mod producer;
#[cfg(test)]
mod tests;
mod url;

pub use batch::Batch;
pub use consumer::{Consumer, Delivery, EntryRef, Subscription};
pub use error::ClientError;
pub use producer::Producer;
pub use url::ServiceUrl;

use std::time::Duration;

/// How long a connection attempt or a request may take, retries included.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: u32 = 20;
