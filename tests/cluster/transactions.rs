//! A transaction whose coordinator and topics are on different brokers.

#[allow(dead_code)]
#[path = "../transactions/client.rs"]
mod client;

use self::client::*;
use crate::{rig::Cluster, support::wait_for};

const COORDINATOR: &str = "persistent://pulsar/system/transaction_coordinator_assign-partition-3";

#[test]
fn a_transaction_outlives_the_broker_of_its_coordinator_or_of_a_topic() {
    let mut cluster = Cluster::new()
        .set("transactionCoordinatorEnabled", true)
        .start(3);
    let topics = ["persistent://public/a/t", "persistent://public/b/t"];
    for (namespace, topic) in ["a", "b"].into_iter().zip(topics) {
        let path = format!("/admin/v2/namespaces/public/{namespace}");
        cluster.ask("PUT", &path, "").expect(204);
        drop(shared(cluster.owner(topic), topic));
    }
    for (victim, commit) in [(0, true), (1, true), (0, false)] {
        for (node, topic) in [COORDINATOR, topics[0], topics[1]].into_iter().enumerate() {
            cluster.move_topic(topic, node);
        }
        let mut coordinator = Coordinator::of(&cluster.nodes[0]);
        coordinator.connect(3).unwrap();
        let txn = coordinator.begin(&topics);
        for topic in topics {
            txn.send(&mut cluster.owner(topic).producer(topic), "within");
            cluster.owner(topic).producer(topic).send("after");
        }
        cluster.nodes[victim].kill();
        wait_for("the end of the transaction", || {
            let mut coordinator = Coordinator::of(cluster.owner(COORDINATOR));
            coordinator
                .connect(3)
                .and_then(|()| coordinator.end(txn, commit))
                .ok()
        });
        for topic in topics {
            let mut consumer = shared(cluster.owner(topic), topic);
            let expected = &["within", "after"][usize::from(!commit)..];
            let deliveries = consumer.receive_exactly(expected.len());
            assert_eq!(
                Vec::from_iter(deliveries.iter().map(|it| it.text())),
                expected
            );
            consumer.ack(&deliveries);
        }
        cluster.nodes[victim].start_again();
    }
}
