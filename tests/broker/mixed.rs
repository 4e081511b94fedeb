//! Seeded random sequences of sends, acks, redeliveries, reconnects and crashes, against a model of
//! what the subscription still owes.

use std::collections::BTreeMap;

use crate::{
    dispatch::ready,
    load::unacked,
    support::{proto::command_subscribe::SubType, *},
};

struct Owed {
    /// The messages of the batch that are unacknowledged, as in an `ack_set`.
    remaining: i64,
    whole: i64,
    redeliveries: u32,
}

struct Member {
    consumer: Consumer,
    held: Vec<Id>,
}

struct Run {
    kind: SubType,
    members: Vec<Member>,
    owed: BTreeMap<Id, Owed>,
}

impl Run {
    fn join(&mut self, broker: &Broker, index: usize) {
        let subscribe = Subscribe::new("t", "s", self.kind).named(&format!("c{index}"));
        let member = Member {
            consumer: ready(broker, subscribe, 12),
            held: Vec::new(),
        };
        self.members.insert(index, member);
    }

    /// Takes in what has arrived, and returns the permits for it.
    fn receive(&mut self, index: usize) {
        for delivery in self.members[index].consumer.arrived() {
            let id = delivery.id;
            let owed = self
                .owed
                .get_mut(&id)
                .expect("an acknowledged entry returned");
            let remaining = delivery.command.ack_set.first().unwrap_or(&owed.whole);
            assert_eq!(*remaining, owed.remaining, "the remainder of {id:?}");
            let count = delivery.command.redelivery_count();
            assert!(count >= owed.redeliveries, "the count of {id:?} went down");
            owed.redeliveries = count;
            assert!(
                !self.members.iter().any(|member| member.held.contains(&id)),
                "{id:?} is out twice"
            );
            self.members[index].held.push(id);
            self.members[index].consumer.flow(remaining.count_ones());
        }
    }

    /// Acknowledges the messages of a held entry that are not in `keep`.
    fn ack(&mut self, index: usize, id: Id, keep: i64) {
        let owed = self.owed.get_mut(&id).unwrap();
        owed.remaining &= keep;
        self.members[index]
            .consumer
            .ack([id.leaving(&[keep & owed.whole])]);
        if owed.remaining == 0 {
            self.owed.remove(&id);
            self.members[index].held.retain(|&other| other != id);
        }
    }
}

fn nothing_is_lost_repeated_or_stuck(kind: SubType, size: usize) {
    let mut random = seeded(kind as u64);
    let mut broker = Setup::default()
        .entries_per_ledger(9)
        .set("managedLedgerCursorMaxEntriesPerLedger", 7)
        .set("managedLedgerCacheEvictionTimeThresholdMillis", 5)
        .set("maxUnackedMessagesPerConsumer", 20)
        .set("maxUnackedMessagesPerSubscription", 40)
        .set("keySharedLookAheadMsgInReplayThresholdPerConsumer", 2)
        .start();
    let mut run = Run {
        kind,
        members: Vec::new(),
        owed: BTreeMap::new(),
    };
    for _ in 0..3 {
        (0..size).for_each(|index| run.join(&broker, index));
        let mut producer = broker.producer("t");
        for _ in 0..150 {
            let index = random.usize(..size);
            run.receive(index);
            match (
                random.u8(..20),
                random.choice(&run.members[index].held).copied(),
            ) {
                (0..5, _) => {
                    let messages = random.i32(1..5);
                    let mut batch = Outgoing::batch(messages);
                    batch.metadata.partition_key = Some(random.u8(..8).to_string());
                    let whole = (1 << messages) - 1;
                    run.owed.insert(
                        producer.send(batch),
                        Owed {
                            remaining: whole,
                            whole,
                            redeliveries: 0,
                        },
                    );
                }
                (5, _) => {
                    run.members.remove(index).consumer.close();
                    run.join(&broker, index);
                }
                (6..9, Some(id)) if kind != SubType::Exclusive => {
                    run.members[index].held.retain(|&other| other != id);
                    run.members[index].consumer.redeliver(&[id]);
                    run.owed.get_mut(&id).unwrap().redeliveries += 1;
                    // The receipt of this empty ack says that the new count is durable.
                    run.members[index].consumer.ack(Vec::<Id>::new());
                }
                (9..13, Some(id)) => run.ack(index, id, random.i64(..16)),
                (13..18, Some(id)) => run.ack(index, id, 0),
                _ => {}
            }
        }
        assert_eq!(broker.backlog("t", "s"), run.owed.len() as u64);
        broker.crash_and_restart();
        run.members.clear();
    }
    (0..size).for_each(|index| run.join(&broker, index));
    wait_until("every entry", || {
        for index in 0..size {
            run.receive(index);
            while let Some(&id) = run.members[index].held.last() {
                run.ack(index, id, 0);
            }
        }
        run.owed.is_empty()
    });
    for mut member in run.members {
        member.consumer.close();
    }
    assert!(unacked(&broker, "t", "s").is_empty());
}

#[test]
fn nothing_is_lost_repeated_or_stuck_on_exclusive() {
    nothing_is_lost_repeated_or_stuck(SubType::Exclusive, 1);
}

#[test]
fn nothing_is_lost_repeated_or_stuck_on_shared() {
    nothing_is_lost_repeated_or_stuck(SubType::Shared, 3);
}

#[test]
fn nothing_is_lost_repeated_or_stuck_on_key_shared() {
    nothing_is_lost_repeated_or_stuck(SubType::KeyShared, 3);
}
