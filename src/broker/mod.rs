//! Messaging rules.

mod error;
pub mod stats;
pub mod topic;

pub use error::BrokerError;
