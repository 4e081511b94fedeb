//! What keeps one tenant's load from harming another's. See `docs/isolation.md`.

mod groups;
mod limiter;
mod sharing;
mod storage;

pub(super) use groups::Group;
pub use groups::ResourceGroup;
pub(super) use limiter::{Allowance, Bucket, Limits, Pacer, Scope, per_second};
pub(super) use sharing::CALLS;
pub use storage::StorageQuota;
pub(super) use storage::{Pressure, QUOTAS, Usage};

use super::{BrokerError, catalog::Catalog};

/// The rates and storage that several topics draw on together.
#[derive(Default)]
pub struct Budgets {
    /// For the broker as a whole.
    pub(super) publish: Bucket,
    pub(super) dispatch: Bucket,
    pub(super) groups: groups::Groups,
    pub(super) accounts: storage::Accounts,
}

impl Budgets {
    pub(super) async fn load(catalog: &Catalog) -> Result<Self, BrokerError> {
        let budgets = Self::default();
        budgets.reload(catalog).await?;
        Ok(budgets)
    }

    pub(super) async fn reload(&self, catalog: &Catalog) -> Result<(), BrokerError> {
        self.groups.load(catalog).await?;
        self.accounts.load(catalog).await
    }
}

/// A damaged record must not keep the broker from starting, since only a running one can replace it.
fn unless_damaged<T>(read: Result<Option<T>, BrokerError>) -> Result<Option<T>, BrokerError> {
    match read {
        Err(BrokerError::Storage(damage)) => {
            tracing::error!("a limit is not enforced until it is set again: {damage}");
            Ok(None)
        }
        read => read,
    }
}
