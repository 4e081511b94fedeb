//! The outbound Pulsar client. It speaks to any broker of the protocol.
//!
//! A `Producer` or `Consumer` owns its sockets and has no task of its own: the caller queues work with
//! plain calls and awaits one method that moves bytes both ways and answers pings. So a message
//! costs no allocation, future or hop between tasks. After an error the caller opens a new one.
//!
//! A `Line` is for the opposite case: thousands of topics that share one connection to another cluster.

mod admin;
mod batch;
mod connection;
mod consumer;
mod endpoint;
mod error;
mod http;
mod line;
mod lookup;
mod producer;
#[cfg(test)]
mod tests;
mod url;

pub use admin::{Admin, topic_path};
pub use batch::Batch;
pub use consumer::{Consumer, Delivery, EntryRef, Subscription};
pub use endpoint::{Endpoint, Socket};
pub use error::ClientError;
pub use line::{Line, Listener, Outbound, Receipt, Way};
pub use producer::Producer;
pub use url::ServiceUrl;

use std::time::Duration;

const CLIENT_VERSION: &str = concat!("Geminga-", env!("CARGO_PKG_VERSION"));
/// How long a connection attempt or a request may take, retries included.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
pub const MAX_REDIRECTS: u32 = 20;
