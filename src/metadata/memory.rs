//! A store in memory for tests, with faults to inject.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{Expect, MetadataError, MetadataStore, Node, Version, rules};

#[derive(Default)]
pub struct MemoryStore {
    contents: Mutex<Contents>,
    /// Each strikes once, at the next operation of its kind on a path that contains its text.
    faults: Mutex<Vec<(Fault, String)>>,
}

#[derive(Clone, Default)]
struct Contents {
    nodes: BTreeMap<String, Node>,
    counters: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    FailRead,
    FailWrite,
    LoseReply,
}

impl MemoryStore {
    /// The next write to a path that contains `text` is not made, and answers `Unavailable`.
    pub fn fail_next_write(&self, text: &str) {
        self.faults.lock().push((Fault::FailWrite, text.into()));
    }

    /// The next write to a path that contains `text` is made, but answers `Unavailable`.
    pub fn lose_next_reply(&self, text: &str) {
        self.faults.lock().push((Fault::LoseReply, text.into()));
    }

    /// The next `get` or `children` of a path that contains `text` answers `Unavailable`.
    pub fn fail_next_read(&self, text: &str) {
        self.faults.lock().push((Fault::FailRead, text.into()));
    }

    /// Withdraws the faults that have not struck, and counts them.
    pub fn clear_faults(&self) -> usize {
        self.faults.lock().drain(..).count()
    }

    /// An independent copy without the faults: what would survive a crash now.
    pub fn snapshot(&self) -> Self {
        Self {
            contents: Mutex::new(self.contents.lock().clone()),
            faults: Mutex::default(),
        }
    }

    fn strike(&self, fault: Fault, path: &str) -> Result<(), MetadataError> {
        let mut faults = self.faults.lock();
        let due = |(kind, text): &(Fault, String)| *kind == fault && path.contains(text);
        let Some(index) = faults.iter().position(due) else {
            return Ok(());
        };
        faults.remove(index);
        Err(MetadataError::Unavailable(format!("a fault at {path}")))
    }

    fn write<T>(
        &self,
        path: &str,
        change: impl FnOnce(&mut Contents) -> Result<T, MetadataError>,
    ) -> Result<T, MetadataError> {
        rules::check_path(path)?;
        self.strike(Fault::FailWrite, path)?;
        let result = change(&mut self.contents.lock());
        self.strike(Fault::LoseReply, path)?;
        result
    }
}

impl Contents {
    fn version(&self, path: &str) -> Option<Version> {
        self.nodes.get(path).map(|node| node.version)
    }

    fn children(&self, path: &str) -> Vec<String> {
        let prefix = format!("{path}/");
        let names: BTreeSet<&str> = (self.nodes.range(prefix.clone()..))
            .map_while(|(path, _)| path.strip_prefix(&prefix)?.split('/').next())
            .collect();
        names.into_iter().map(String::from).collect()
    }
}

#[async_trait]
impl MetadataStore for MemoryStore {
    async fn get(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        rules::check_path(path)?;
        self.strike(Fault::FailRead, path)?;
        Ok(self.contents.lock().nodes.get(path).cloned())
    }

    async fn children(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        let parent = rules::check_parent(path)?;
        self.strike(Fault::FailRead, path)?;
        Ok(self.contents.lock().children(parent))
    }

    async fn put(&self, path: &str, data: Bytes, expect: Expect) -> Result<Version, MetadataError> {
        rules::check_put(path, &data)?;
        self.write(path, |contents| {
            let version = rules::next_version(path, contents.version(path), expect)?;
            contents.nodes.insert(path.into(), Node { data, version });
            Ok(version)
        })
    }

    async fn delete(&self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        self.write(path, |contents| {
            let has_children = !contents.children(path).is_empty();
            rules::check_delete(path, contents.version(path), has_children, expect)?;
            contents.nodes.remove(path);
            Ok(())
        })
    }

    async fn next_number(&self, path: &str) -> Result<u64, MetadataError> {
        self.write(path, |contents| {
            let counter = contents.counters.entry(path.into()).or_default();
            *counter += 1;
            Ok(*counter - 1)
        })
    }
}

#[tokio::test]
async fn faults_strike_once_and_snapshots_are_independent() {
    let store = MemoryStore::default();
    store.fail_next_write("/a");
    store.lose_next_reply("/b");
    assert!(store.put("/b", "1".into(), Expect::Any).await.is_err());
    assert!(store.put("/a", "1".into(), Expect::Any).await.is_err());
    let copy = store.snapshot();
    store.put("/a", "2".into(), Expect::Absent).await.unwrap();
    assert_eq!(copy.children("/").await.unwrap(), ["b"]);
}
