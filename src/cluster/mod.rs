//! The brokers of one cluster: who is alive, who leads, and who serves which bundle.

mod member;
pub mod transport;

use std::sync::Arc;

pub use self::{member::Member, transport::Transport};
use crate::metadata::SharedStore;

/// What a broker needs to be one of several.
pub struct Joining {
    pub store: Arc<dyn SharedStore>,
    pub transport: Arc<dyn Transport>,
}
