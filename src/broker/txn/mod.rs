//! The transaction coordinator.

use super::{Broker, BrokerError};

/// What the broker keeps in memory for the coordinator.
#[derive(Default)]
pub(super) struct CoordinatorState {}

impl Broker {
    /// Recovers the coordinator. Called once, before any client is served.
    pub(super) async fn start_coordinator(&self) -> Result<(), BrokerError> {
        Ok(())
    }
}
