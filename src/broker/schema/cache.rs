//! The histories that were used lately, empty ones included, within a budget of bytes.

use std::{collections::HashMap, mem, sync::Arc};

use super::history::History;
use crate::names::{Position, TopicName};

/// Where the newest change is stored, if others may change the history.
pub(super) type Stamp = Option<Position>;

/// Each of the two generations holds this much, or a single larger history.
const GENERATION_BYTES: usize = 8 << 20;
/// An estimate of what an entry takes besides its name and versions.
const ENTRY_BYTES: usize = 512;

/// When the young generation is full it becomes the old one, and what was not used since the last
/// such turn is dropped.
#[derive(Default)]
pub(super) struct Cache {
    young: HashMap<TopicName, (Stamp, Arc<History>)>,
    young_bytes: usize,
    old: HashMap<TopicName, (Stamp, Arc<History>)>,
}

fn weight(topic: &TopicName, history: &History) -> usize {
    ENTRY_BYTES + topic.local().len() + history.bytes()
}

impl Cache {
    pub fn get(&mut self, topic: &TopicName, stamp: Stamp) -> Option<Arc<History>> {
        if let Some((known, history)) = self.young.get(topic) {
            return (*known == stamp).then(|| history.clone());
        }
        let (_, history) = self.old.remove(topic).filter(|it| it.0 == stamp)?;
        self.insert(topic, stamp, history.clone());
        Some(history)
    }

    pub fn insert(&mut self, topic: &TopicName, stamp: Stamp, history: Arc<History>) {
        self.remove(topic);
        let bytes = weight(topic, &history);
        if self.young_bytes + bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (mem::take(&mut self.young), 0);
        }
        self.young_bytes += bytes;
        self.young.insert(topic.clone(), (stamp, history));
    }

    pub fn remove(&mut self, topic: &TopicName) {
        self.old.remove(topic);
        if let Some((_, history)) = self.young.remove(topic) {
            self.young_bytes -= weight(topic, &history);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_stays_within_its_budget_and_keeps_what_is_in_use() {
        let name = |n: usize| TopicName::parse(&n.to_string()).unwrap();
        let (mut cache, most) = (Cache::default(), 2 * GENERATION_BYTES / ENTRY_BYTES);
        for n in 0..2 * most {
            cache.insert(&name(n), None, Arc::default());
            assert!(cache.get(&name(0), None).is_some());
            assert!(cache.young.len() + cache.old.len() <= most);
        }
        assert!(cache.get(&name(1), None).is_none());
    }
}
