//! Key_Shared: each key in order at one consumer at a time, and no key waiting without need.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    dispatch::{gather, ready},
    support::{proto::*, *},
};

const CONSISTENT: &str = "subscriptionKeySharedUseConsistentHashing";

fn join(broker: &Broker, name: &str, permits: u32) -> Consumer {
    ready(broker, Subscribe::key_shared("t", "s").named(name), permits)
}

fn sticky(ranges: &[(i32, i32)]) -> Subscribe {
    Subscribe::key_shared("t", "s").with(|subscribe| {
        subscribe.key_shared_meta = Some(KeySharedMeta {
            key_shared_mode: KeySharedMode::Sticky as i32,
            hash_ranges: ranges
                .iter()
                .map(|&(start, end)| IntRange { start, end })
                .collect(),
            allow_out_of_order_delivery: None,
        });
    })
}

/// `count` messages that go round `keys` keys.
fn round_robin(keys: usize, count: usize) -> impl Iterator<Item = Outgoing> {
    (0..count).map(move |number| Outgoing::keyed(&format!("key-{}", number % keys)))
}

fn keys_of(deliveries: &[Delivery]) -> BTreeSet<String> {
    deliveries
        .iter()
        .map(|delivery| delivery.key().to_owned())
        .collect()
}

fn by_key(deliveries: &[Delivery]) -> BTreeMap<&str, Vec<u64>> {
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    for delivery in deliveries {
        numbers
            .entry(delivery.key())
            .or_default()
            .push(delivery.number());
    }
    numbers
}

#[track_caller]
fn assert_keys_in_order(deliveries: &[Delivery]) {
    for (key, numbers) in by_key(deliveries) {
        assert!(numbers.is_sorted_by(|a, b| a < b), "{key}: {numbers:?}");
    }
}

/// Learns who owns each of `keys` keys, by sending and acknowledging two messages of each.
fn owners<const N: usize>(
    producer: &mut Producer,
    mut consumers: [&mut Consumer; N],
    keys: usize,
) -> [BTreeSet<String>; N] {
    producer.send_all(round_robin(keys, 2 * keys));
    let shares = gather(
        consumers.each_mut().map(|consumer| &mut **consumer),
        2 * keys,
    );
    for (consumer, share) in consumers.iter_mut().zip(&shares) {
        assert!(!share.is_empty(), "a consumer owns no key");
        assert_keys_in_order(share);
        consumer.ack(share);
    }
    let owned = shares.map(|share| keys_of(&share));
    assert_eq!(
        owned.iter().map(BTreeSet::len).sum::<usize>(),
        keys,
        "a key went to two consumers"
    );
    owned
}

#[test]
fn consistent_hashing_moves_only_the_keys_of_whoever_joins_or_leaves() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    let [mut a, mut b] = ["a", "b"].map(|name| join(&broker, name, 10_000));
    let [a2, b2] = owners(&mut producer, [&mut a, &mut b], 300);
    let mut c = join(&broker, "c", 10_000);
    let [a3, b3, c3] = owners(&mut producer, [&mut a, &mut b, &mut c], 300);
    assert!(a3.is_subset(&a2) && b3.is_subset(&b2));
    for share in [&a3, &b3, &c3] {
        assert!(
            (60..=140).contains(&share.len()),
            "{} of 300 keys",
            share.len()
        );
    }
    a.close();
    let [b_after, c_after] = owners(&mut producer, [&mut b, &mut c], 300);
    assert!(b_after.is_superset(&b3) && c_after.is_superset(&c3));
}

#[test]
fn range_splitting_halves_the_largest_range() {
    let broker = Setup::default().set(CONSISTENT, false).start();
    let mut producer = broker.producer("t");
    let [mut a, mut b, mut c, mut d] = ["a", "b", "c", "d"].map(|name| join(&broker, name, 10_000));
    let quarter =
        |key: &String| murmur3::murmur3_32(&mut key.as_bytes(), 0).unwrap() % 65_536 / 16_384;
    for keys in owners(&mut producer, [&mut a, &mut b, &mut c, &mut d], 200) {
        assert_eq!(keys.iter().map(quarter).collect::<BTreeSet<_>>().len(), 1);
    }
    // The ranges of those who leave are taken over.
    b.close();
    a.close();
    owners(&mut producer, [&mut c, &mut d], 200);
}

#[test]
fn sticky_ranges_are_inclusive_and_uncovered_keys_wait() {
    const SLOT_OF_HELLO: i32 = 64_071;
    let broker = Broker::start();
    let mut rest = ready(
        &broker,
        sticky(&[(0, SLOT_OF_HELLO - 1), (SLOT_OF_HELLO + 1, 65_535)]),
        100,
    );
    let mut in_base64 = Outgoing::keyed("aGVsbG8=");
    in_base64.metadata.partition_key_b64_encoded = Some(true);
    let mut by_ordering_key = Outgoing::keyed("other");
    by_ordering_key.metadata.ordering_key = Some(b"hello".into());
    broker.producer("t").send_all([
        Outgoing::keyed("hello"),
        in_base64,
        by_ordering_key,
        Outgoing::keyed("other"),
    ]);
    assert_eq!(numbers(&rest.receive_exactly(1)), [3]);
    let mut hello = ready(&broker, sticky(&[(SLOT_OF_HELLO, SLOT_OF_HELLO)]), 100);
    assert_eq!(numbers(&hello.receive_exactly(3)), [0, 1, 2]);
}

#[test]
fn empty_backward_and_overlapping_sticky_ranges_are_refused() {
    let broker = Broker::start();
    let mut holder = broker.consumer(sticky(&[(100, 200)]));
    for ranges in [
        &[][..],
        &[(200, 300)],
        &[(0, 100)],
        &[(0, 65_535)],
        &[(400, 300)],
        &[(-1, 5)],
        &[(300, 65_536)],
    ] {
        let contend = || broker.try_consumer(sticky(ranges));
        let refusal = holder.connection.alive_during(contend).err();
        assert_eq!(
            refusal.map(|refusal| refusal.code),
            Some(ServerError::ConsumerAssignError),
            "{ranges:?}"
        );
    }
    broker.consumer(sticky(&[(0, 99), (201, 65_535)]));
}

#[test]
fn only_a_moved_key_with_unacked_messages_waits() {
    for consistent in [true, false] {
        let broker = Setup::default().set(CONSISTENT, consistent).start();
        let mut producer = broker.producer("t");
        let [mut a, mut b] = ["a", "b"].map(|name| join(&broker, name, 10_000));
        let [staying, mut moving] = owners(&mut producer, [&mut a, &mut b], 40);
        b.close();

        producer.send_all(round_robin(40, 40));
        let held_key = moving.pop_first().unwrap();
        let all = a.receive_exactly(40);
        a.ack(
            all.iter()
                .filter(|delivery| moving.contains(delivery.key())),
        );
        let mut b = join(&broker, "b", 10_000);
        producer.send_all(round_robin(40, 40));
        let [to_a, to_b] = gather([&mut a, &mut b], 39);
        assert_eq!((keys_of(&to_a), keys_of(&to_b)), (staying, moving));

        a.ack(all.iter().filter(|delivery| delivery.key() == held_key));
        assert_eq!(b.receive_exactly(1)[0].key(), held_key);
    }
}

#[test]
fn newer_messages_do_not_overtake_those_that_a_leaving_consumer_held() {
    for consistent in [true, false] {
        let broker = Setup::default().set(CONSISTENT, consistent).start();
        let mut producer = broker.producer("t");
        let mut a = join(&broker, "a", 10);
        producer.send_all(round_robin(3, 10));
        a.receive_exactly(10);
        let mut b = join(&broker, "b", 1);
        producer.send_all(round_robin(3, 10));
        b.expect_nothing();
        a.close();
        let mut received = Vec::new();
        for _ in 0..20 {
            received.push(b.receive());
            b.flow(1);
        }
        b.expect_nothing();
        assert_keys_in_order(&received);
    }
}

#[test]
fn a_stuck_consumer_holds_up_no_other_even_beyond_the_look_ahead() {
    let broker = Setup::default()
        .set("keySharedLookAheadMsgInReplayThresholdPerConsumer", 10)
        .entries_per_ledger(700)
        .start();
    let mut producer = broker.producer("t");
    let [mut stuck, mut working] = ["a", "b"].map(|name| join(&broker, name, 80));
    let [stuck_keys, working_keys] = owners(&mut producer, [&mut stuck, &mut working], 40);
    working.flow(10_000);
    producer.send_all(round_robin(40, 3000));

    let received = working.receive_exactly(75 * working_keys.len());
    assert_eq!(keys_of(&received), working_keys);
    assert_keys_in_order(&received);
    working.ack(&received);

    stuck.flow(10_000);
    let received = stuck.receive_exactly(75 * stuck_keys.len());
    assert_eq!(keys_of(&received), stuck_keys);
    assert_keys_in_order(&received);
    stuck.ack(&received);
    working.expect_nothing();
    assert_eq!(broker.backlog("t", "s"), 0);
}

/// Consumers with small queues that ack at their own pace, checked against what each key is owed.
struct Churn {
    consumers: Vec<(Consumer, VecDeque<Delivery>)>,
    /// The unacknowledged entries of each key, oldest first.
    owed: BTreeMap<String, VecDeque<Id>>,
}

impl Churn {
    fn receive(&mut self, index: usize) {
        for delivery in self.consumers[index].0.arrived() {
            let key = delivery.key();
            let held = |(_, held): &(Consumer, VecDeque<Delivery>)| {
                held.iter().filter(|other| other.key() == key).count()
            };
            let here = held(&self.consumers[index]);
            let anywhere: usize = self.consumers.iter().map(held).sum();
            assert_eq!(here, anywhere, "{key} is unacked at two consumers");
            assert_eq!(
                self.owed[key].get(here),
                Some(&delivery.id),
                "{key} is out of order"
            );
            self.consumers[index].1.push_back(delivery);
        }
    }

    fn ack(&mut self, index: usize, most: usize) {
        let (consumer, held) = &mut self.consumers[index];
        for delivery in held.drain(..most.min(held.len())) {
            self.owed.get_mut(delivery.key()).unwrap().pop_front();
            consumer.ack_without_receipt([&delivery]);
            consumer.flow(1);
        }
    }
}

#[test]
fn every_key_arrives_in_order_while_consumers_come_and_go() {
    let mut random = seeded(1);
    for (consistent, look_ahead) in [(true, 2000), (true, 3), (false, 3)] {
        let broker = Setup::default()
            .set(CONSISTENT, consistent)
            .set(
                "keySharedLookAheadMsgInReplayThresholdPerConsumer",
                look_ahead,
            )
            .start();
        let mut producer = broker.producer("t");
        let member = |index: usize| (join(&broker, &format!("c{index}"), 8), VecDeque::new());
        let mut churn = Churn {
            consumers: vec![member(0), member(1)],
            owed: BTreeMap::new(),
        };
        for step in 0..31 {
            for _ in 0..3 {
                let keys: Vec<_> = (0..7).map(|_| format!("key-{}", random.u8(..10))).collect();
                let ids = producer.send_all(keys.iter().map(|key| Outgoing::keyed(key)));
                for (key, id) in keys.into_iter().zip(ids) {
                    churn.owed.entry(key).or_default().push_back(id);
                }
                for index in 0..churn.consumers.len() {
                    churn.receive(index);
                    churn.ack(index, random.usize(..7));
                }
            }
            if step == 0 {
                churn.consumers.push(member(2));
            } else {
                churn.consumers[step % 3].0.close();
                churn.consumers[step % 3] = member(step % 3);
            }
        }
        wait_until("every message", || {
            loop {
                let mut progress = false;
                for index in 0..3 {
                    churn.receive(index);
                    progress |= !churn.consumers[index].1.is_empty();
                    churn.ack(index, usize::MAX);
                }
                if !progress {
                    return churn.owed.values().all(VecDeque::is_empty);
                }
            }
        });
        wait_until("an empty backlog", || broker.backlog("t", "s") == 0);
    }
}
