//! When the sweeper next visits each topic, and what it remembers in between. A topic that is not
//! loaded and has nothing to come is not on the agenda at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::registry::whole_topic;
use crate::names::{NamespaceName, TopicName};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// About one log.
#[derive(Default)]
pub struct Note {
    next_visit: Option<Instant>,
    /// Since when it has not been loaded.
    pub resting_since: Option<Instant>,
    /// Since when nothing is known to have kept it from being inactive.
    pub inactive_since: Option<Instant>,
    /// It has been inactive for long enough, and waits for the other partitions.
    pub ripe: bool,
    /// The sweeper waits for its task to end.
    pub watched: bool,
    /// The sweeper waits for it to become inactive.
    pub awaited: bool,
    pause: Duration,
}

impl Note {
    /// Puts a visit off while visits come thick and fast, as when messages expire one by one, since
    /// each loads the topic. The pause doubles, up to `longest`.
    pub fn paced(&mut self, due: Instant, longest: Duration, now: Instant) -> Instant {
        let doubled = (self.pause * 2).min(longest).max(SHORTEST_PAUSE);
        self.pause = if due <= now + doubled {
            doubled
        } else {
            Duration::ZERO
        };
        due.max(now + self.pause)
    }

    pub fn mark_active(&mut self) {
        (self.inactive_since, self.ripe) = (None, false);
    }
}

#[derive(Default)]
pub struct Agenda {
    notes: BTreeMap<TopicName, Note>,
    visits: BTreeSet<(Instant, TopicName)>,
    /// Those whose policies have changed, so that all their topics need a visit.
    pub namespaces: BTreeSet<NamespaceName>,
}

impl Agenda {
    pub fn note(&mut self, log: &TopicName) -> &mut Note {
        self.notes.entry(log.clone()).or_default()
    }

    pub fn is_ripe(&self, log: &TopicName, after: Duration, now: Instant) -> bool {
        let note = self.notes.get(log).filter(|note| note.ripe);
        note.and_then(|note| note.inactive_since)
            .is_some_and(|since| since + after <= now)
    }

    /// An earlier visit stands.
    pub fn plan(&mut self, log: &TopicName, at: Instant) {
        let note = self.note(log);
        if note.next_visit.is_some_and(|planned| planned <= at) {
            return;
        }
        if let Some(later) = note.next_visit.replace(at) {
            self.visits.remove(&(later, log.clone()));
        }
        self.visits.insert((at, log.clone()));
    }

    /// Plans a visit to a log that may be new to the agenda, and so has been left alone since `now`.
    pub fn discover(&mut self, log: &TopicName, at: Instant, now: Instant) {
        let fresh = || Note {
            resting_since: Some(now),
            inactive_since: Some(now),
            ..Note::default()
        };
        self.notes.entry(log.clone()).or_insert_with(fresh).ripe = false;
        self.plan(log, at);
    }

    pub fn next_visit(&self) -> Option<Instant> {
        self.visits.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<TopicName> {
        self.next_visit().filter(|at| *at <= now)?;
        let (_, log) = self.visits.pop_first()?;
        self.note(&log).next_visit = None;
        Some(log)
    }

    /// Drops a note that nothing waits for.
    pub fn tidy(&mut self, log: &TopicName) {
        let spent = |note: &Note| note.next_visit.is_none() && !note.watched && !note.ripe;
        if self.notes.get(log).is_some_and(spent) {
            self.notes.remove(log);
        }
    }

    /// So that a new topic of this name starts afresh.
    pub fn forget(&mut self, topic: &TopicName) {
        let alike = self.notes.range(topic..).map(|(log, _)| log);
        let alike = alike.take_while(|log| {
            log.namespace() == topic.namespace() && log.local().starts_with(topic.local())
        });
        for log in Vec::from_iter(alike.filter(|log| whole_topic(log) == *topic).cloned()) {
            if let Some(at) = self.notes.remove(&log).and_then(|note| note.next_visit) {
                self.visits.remove(&(at, log));
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.notes.is_empty() && self.visits.is_empty()
    }
}
