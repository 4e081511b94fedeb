//! Seeded random runs against a model of who may get which message.

use super::*;

/// Consumers come, go, ack, nack and run out of permits at random.
async fn churn(kind: SubscriptionType, rng: &mut fastrand::Rng) {
    let config = Config::default().with(|it| {
        it.messaging.key_shared_look_ahead_per_consumer = rng.u32(..6);
        it.messaging.subscription_key_shared_use_consistent_hashing = rng.bool();
        it.policies.max_unacked_messages_per_consumer = rng.u32(..20);
        it.policies.max_unacked_messages_per_subscription = rng.u32(..40);
        it.ledgers.managed_ledger_cache_size_mb = rng.u32(..2);
        it.ledgers.managed_ledger_max_entries_per_ledger = 50;
        it.ledgers.managed_ledger_min_ledger_rollover_time_minutes = 0;
    });
    let mut it = Fixture::new(FakeCluster::new(1), config).await;
    let mut clients: Vec<(Client, Vec<Got>)> = Vec::new();
    // For each key, the messages that are neither acknowledged nor held.
    let mut due = BTreeMap::<Vec<u8>, BTreeSet<u64>>::new();
    let (mut acked, mut not_before) = (0, BTreeMap::new());
    for step in 0.. {
        let draining = step >= 600;
        let chosen = rng.usize(..clients.len().max(1));
        let mut give_back = |got: Got| assert!(due.get_mut(&got.key).unwrap().insert(got.number));
        match (rng.u32(..100), clients.get_mut(chosen)) {
            (roll, client) if client.is_none() || (roll < 3 && !draining) => {
                clients.push((it.subscribe(kind, rng.u32(..5)).await.unwrap(), Vec::new()));
            }
            _ if draining => {
                for (client, held) in &mut clients {
                    acked += held.drain(..).map(|got| client.ack(&got)).count() as u64;
                    client.tell(Feedback::Flow(10));
                }
            }
            (3..6, _) => clients
                .swap_remove(chosen)
                .1
                .into_iter()
                .for_each(give_back),
            (6..12, Some((client, held))) if !held.is_empty() => {
                let got = held.swap_remove(rng.usize(..held.len()));
                client.nack(&got);
                give_back(got);
            }
            (12..50, Some((client, held))) if !held.is_empty() => {
                client.ack(&held.swap_remove(rng.usize(..held.len())));
                acked += 1;
            }
            (50..65, Some((client, _))) => client.tell(Feedback::Flow(rng.u32(1..6))),
            _ => {
                let key = format!("key-{}", rng.u32(..12));
                if rng.u32(..5) == 0 {
                    // With a key of its own, since a delay may reorder a key.
                    let (key, at) = (
                        format!("late-{}", it.published),
                        it.context.clock.now_ms() + rng.u64(..60),
                    );
                    due.insert(key.clone().into(), BTreeSet::from([it.published]));
                    not_before.insert(it.published, at);
                    it.publish_with(|it| {
                        (it.partition_key, it.deliver_at_time) = (Some(key), Some(at as i64))
                    });
                } else {
                    due.entry(key.clone().into())
                        .or_default()
                        .insert(it.published);
                    it.publish(&key);
                }
            }
        }
        let mut holders = BTreeMap::new();
        for (index, (client, held)) in clients.iter_mut().enumerate() {
            for got in client.receive().await {
                let waiting = due.get_mut(&got.key).unwrap();
                let in_order = waiting.first() == Some(&got.number);
                assert!(
                    in_order || kind == SubscriptionType::Shared,
                    "{got:?} overtook"
                );
                assert!(waiting.remove(&got.number), "{got:?} came twice");
                assert!(
                    not_before.get(&got.number) <= Some(&it.context.clock.now_ms()),
                    "{got:?} is early"
                );
                held.push(got);
            }
            for got in held.iter().filter(|_| kind == SubscriptionType::KeyShared) {
                assert_eq!(
                    *holders.entry(got.key.clone()).or_insert(index),
                    index,
                    "{got:?}"
                );
            }
        }
        if draining && acked == it.published {
            return assert_eq!(it.backlog().await, 0);
        }
        assert!(step < 2000, "delivery has stalled: {due:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_churn_shared_delivers_each_message_to_one_consumer_at_a_time() {
    let mut rng = seeded(1);
    for _ in 0..10 {
        churn(SubscriptionType::Shared, &mut rng).await;
    }
}

#[tokio::test(start_paused = true)]
async fn under_churn_a_key_stays_in_order_and_at_one_consumer() {
    let mut rng = seeded(1);
    for _ in 0..30 {
        churn(SubscriptionType::KeyShared, &mut rng).await;
    }
}
