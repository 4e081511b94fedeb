//! The brokers of one cluster: who is alive, who leads, and how one calls another.

mod member;
mod membership;
mod notice;
pub mod transport;

use std::sync::Arc;

pub use self::{
    member::{Member, Urls},
    membership::{BROKERS, Membership},
    notice::Notice,
    transport::Transport,
};
use crate::metadata::SharedStore;

/// What a broker needs to be one of several.
pub struct Joining {
    pub store: Arc<dyn SharedStore>,
    pub transport: Arc<dyn Transport>,
}
