//! Locks by name, which take memory only while they are held or awaited.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use crate::names::{NamespaceName, TopicName};

/// What a lock covers, from the outside in. They are taken in this order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    /// The existence of a namespace.
    Namespace(NamespaceName),
    /// The existence and kind of a topic, with all its partitions.
    Topic(TopicName),
    /// The right to add to the topics of a namespace that has a limit on them.
    Census(NamespaceName),
    /// The right to open one log.
    Log(TopicName),
    /// The right to change which of a namespace's bundles this broker holds.
    Bundles(NamespaceName),
    /// The right to act on one node of the metadata store.
    Node(String),
}

#[derive(Default)]
struct Entry {
    lock: Arc<RwLock<()>>,
    tickets: usize,
}

#[derive(Clone, Default)]
pub struct Locks(Arc<Mutex<HashMap<Scope, Entry>>>);

pub struct Held<G> {
    _guard: G,
    _ticket: Ticket,
}

pub type Shared = Held<OwnedRwLockReadGuard<()>>;
pub type Exclusive = Held<OwnedRwLockWriteGuard<()>>;

/// Keeps an entry in the table.
struct Ticket(Locks, Scope);

impl Locks {
    pub async fn shared(&self, scope: Scope) -> Shared {
        let (lock, _ticket) = self.queue(scope);
        let _guard = lock.read_owned().await;
        Held { _guard, _ticket }
    }

    pub async fn exclusive(&self, scope: Scope) -> Exclusive {
        let (lock, _ticket) = self.queue(scope);
        let _guard = lock.write_owned().await;
        Held { _guard, _ticket }
    }

    /// The topics whose lock is held or awaited.
    pub fn busy_topics(&self) -> Vec<TopicName> {
        let table = self.0.lock();
        let topics = table.keys().filter_map(|scope| match scope {
            Scope::Topic(name) => Some(name.clone()),
            _ => None,
        });
        topics.collect()
    }

    /// The logs that are being opened, or worked on while closed.
    pub fn busy_logs(&self) -> Vec<TopicName> {
        let table = self.0.lock();
        let logs = table.keys().filter_map(|scope| match scope {
            Scope::Log(name) => Some(name.clone()),
            _ => None,
        });
        logs.collect()
    }

    fn queue(&self, scope: Scope) -> (Arc<RwLock<()>>, Ticket) {
        let mut table = self.0.lock();
        let entry = table.entry(scope.clone()).or_default();
        entry.tickets += 1;
        (entry.lock.clone(), Ticket(self.clone(), scope))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut table = self.0.0.lock();
        let entry = table.get_mut(&self.1).expect("a ticket keeps its entry");
        entry.tickets -= 1;
        if entry.tickets == 0 {
            table.remove(&self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_lock_covers_one_name_and_leaves_nothing_behind() {
        let locks = Locks::default();
        let scope = |name| Scope::Topic(TopicName::parse(name).unwrap());
        let held = locks.exclusive(scope("a")).await;
        assert!(locks.shared(scope("a")).now_or_never().is_none());
        assert!(locks.exclusive(scope("b")).now_or_never().is_some());
        assert_eq!(locks.0.lock().len(), 1);
        drop(held);
        assert!(locks.0.lock().is_empty());
    }
}
