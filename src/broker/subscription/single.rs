//! Exclusive and Failover: one consumer at a time gets every entry, in order.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    ConsumerId, ConsumerSpec,
    consumer::{Consumer, Consumers},
    dispatcher::Round,
    slots::{Owners, hash},
};
use crate::{
    broker::BrokerError,
    config::Config,
    names::{Position, TopicName},
};

/// Points that each Failover consumer has on the ring of a topic that is not a partition.
const RING_POINTS: u32 = 100;

/// How the topics of a Failover subscription are spread over equal consumers, as Pulsar does it.
enum Spread {
    Partition(u32),
    TopicHash(u32),
}

struct Failover {
    spread: Spread,
    delay: Duration,
}

pub(super) struct Single {
    failover: Option<Failover>,
    /// The keys that an Exclusive consumer asked for. Others are passed over, not acknowledged.
    filter: Option<Owners>,
    active: Option<ConsumerId>,
    read: Position,
    /// Gives a replaced consumer time to acknowledge what it has.
    paused_until: Option<Instant>,
}

impl Single {
    pub fn exclusive() -> Self {
        Self {
            failover: None,
            filter: None,
            active: None,
            read: Position::EARLIEST,
            paused_until: None,
        }
    }

    pub fn failover(topic: &TopicName, config: &Config) -> Self {
        let spread = match topic.as_partition() {
            Some((_, index)) => Spread::Partition(index),
            None => Spread::TopicHash(hash(topic.to_string().as_bytes())),
        };
        let delay = Duration::from_millis(
            config
                .messaging
                .active_consumer_failover_delay_time_millis
                .into(),
        );
        Self {
            failover: Some(Failover { spread, delay }),
            ..Self::exclusive()
        }
    }

    pub fn active(&self) -> Option<ConsumerId> {
        self.active
    }

    pub fn admit(&mut self, id: ConsumerId, spec: &ConsumerSpec) -> Result<(), BrokerError> {
        if self.failover.is_some() {
            return Ok(());
        }
        if self.active.is_some() {
            let reason = "Exclusive consumer is already connected".to_owned();
            return Err(BrokerError::ConsumerConflict(reason));
        }
        if let Some(ranges) = spec.keys.sticky.as_ref().filter(|it| !it.is_empty()) {
            let mut filter = Owners::Sticky(BTreeMap::new());
            filter.add(id, &spec.client.name, ranges)?;
            self.filter = Some(filter);
        }
        Ok(())
    }

    pub fn elect(&mut self, changed: ConsumerId, all: &Consumers, mark: Position, now: Instant) {
        let Some(failover) = &self.failover else {
            self.active = all.first().map(|only| only.id);
            return;
        };
        let elected = failover.spread.choose(all);
        let replaced = std::mem::replace(&mut self.active, elected);
        for consumer in all
            .iter()
            .filter(|it| replaced != elected || it.id == changed)
        {
            consumer.link.set_active(elected == Some(consumer.id));
        }
        if replaced != elected {
            if replaced.and_then(|id| all.find(id)).is_some() && self.read > mark.next() {
                self.paused_until = Some(now + failover.delay);
            }
            self.rewind();
        }
    }

    /// Goes back to the first unacknowledged entry.
    pub fn rewind(&mut self) {
        self.read = Position::EARLIEST;
    }

    pub fn dispatch(&mut self, round: &mut Round<'_>, consumers: &mut Consumers, now: Instant) {
        self.paused_until.take_if(|until| *until <= now);
        let active = self.active.filter(|_| self.paused_until.is_none());
        let Some(consumer) = active.and_then(|id| consumers.find_mut(id)) else {
            return;
        };
        while consumer.can_take()
            && let Some(position) = round.next_free(self.read)
            && let Some(entry) = round.entry(position)
        {
            self.read = position.next();
            let wants = |keys: &Owners| keys.owner(keys.slot_of(entry)).is_some();
            if self.filter.as_ref().is_none_or(wants) {
                round.send(entry, consumer);
            }
        }
    }

    pub fn needed(&self) -> Position {
        self.read
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused_until
    }
}

impl Spread {
    /// Picks among the consumers of the best priority level.
    fn choose(&self, all: &Consumers) -> Option<ConsumerId> {
        let best = all.iter().map(|each| each.spec.priority).min()?;
        let mut equals: Vec<&Consumer> = all.iter().filter(|it| it.spec.priority == best).collect();
        equals.sort_by_key(|each| &each.spec.client.name);
        match *self {
            Self::Partition(index) => Some(equals[index as usize % equals.len()].id),
            Self::TopicHash(topic) => {
                let points = equals.iter().flat_map(|each| {
                    let point = |n| hash(format!("{}{n}", each.spec.client.name).as_bytes());
                    (0..RING_POINTS).map(move |n| (point(n), each.id))
                });
                let next = points.min_by_key(|(point, _)| point.wrapping_sub(topic));
                next.map(|(_, id)| id)
            }
        }
    }
}
