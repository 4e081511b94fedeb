//! What keeps one tenant's load from harming another's.

use super::Broker;

/// The rates and storage that several topics draw on together.
#[derive(Default)]
pub struct Budgets {}

impl Broker {
    pub(super) async fn watch_tenant_storage(self) {}
}
