//! Which bookies get ledgers.

use rustix::process::Signal;

use crate::{
    rig::Cluster,
    support::{numbers, wait_until},
};

fn one_broker_on(bookies: usize, cluster: Cluster) -> Cluster {
    let mut cluster = cluster
        .start_as(&["broker", "--no-bookie"], 1)
        .start_as(&["bookie"], bookies);
    cluster.nodes[0].restart();
    cluster
}

fn place(cluster: &Cluster, node: usize, group: &str, rack: &str) {
    let path = format!(
        "/admin/v2/bookies/racks-info/{}?group={group}",
        cluster.bookie_id(node)
    );
    cluster.nodes[0]
        .post(&path, &format!(r#"{{"rack":"{rack}"}}"#))
        .expect(204);
}

#[test]
fn a_dead_bookie_is_replaced_and_a_new_one_is_used_at_once() {
    let mut cluster = one_broker_on(3, Cluster::new());
    cluster.nodes[0].create_subscription("t", "keeps");
    let mut producer = cluster.nodes[0].producer("t");
    let first = producer.send_many(100)[0];
    let new = cluster.add(&["bookie"]);
    wait_until("the new bookie in a ledger", || {
        let topic = format!("n{}", fastrand::u64(..));
        cluster.nodes[0].producer(&topic).send("x");
        cluster.ledgers(&topic)[0].contains(&cluster.bookie_id(new))
    });
    assert!(!cluster.ledgers("t")[0].contains(&cluster.bookie_id(new)));
    cluster.nodes[1].kill();
    assert_eq!(producer.send_many(100)[99].ledger, first.ledger);
    assert!(cluster.ledgers("t")[0].contains(&cluster.bookie_id(new)));
    // No spare is left, so the topic goes on in a narrower ledger.
    cluster.nodes[new].kill();
    assert!(producer.send_many(100)[99].ledger > first.ledger);
    cluster.nodes[0].restart();
    assert_eq!(
        numbers(&cluster.nodes[0].read_all("t")),
        Vec::from_iter(0..300)
    );
}

#[test]
fn racks_and_affinity_groups_are_kept_to() {
    let cluster = one_broker_on(4, Cluster::new());
    for (node, group, rack) in [
        (1, "a", "r1"),
        (2, "a", "r1"),
        (3, "b", "r1"),
        (4, "b", "r2"),
    ] {
        place(&cluster, node, group, rack);
    }
    let broker = &cluster.nodes[0];
    broker
        .put("/admin/v2/namespaces/public/pinned", "")
        .expect(204);
    let path = "/admin/v2/namespaces/public/pinned/persistence/bookieAffinity";
    broker
        .post(path, r#"{"bookkeeperAffinityGroupPrimary":"a"}"#)
        .expect(204);
    let holders = |topic: &str| {
        broker.producer(topic).send("x");
        let ledger = cluster.ledgers(topic).remove(0);
        Vec::from_iter((1..=4).filter(|&it| ledger.contains(&cluster.bookie_id(it))))
    };
    for number in 0..10 {
        assert!(matches!(holders(&format!("t{number}"))[..], [_, 4]));
        assert_eq!(
            holders(&format!("persistent://public/pinned/t{number}")),
            [1, 2]
        );
    }
}

#[test]
fn a_frozen_bookie_does_not_hold_up_reads() {
    // Neither its session nor a request to it ends while the test waits.
    let patient = Cluster::new()
        .set("metadataStoreSessionTimeoutMillis", 60_000)
        .set("bookkeeperClientTimeoutInSeconds", 3600);
    let cluster = one_broker_on(3, patient);
    let broker = &cluster.nodes[0];
    broker.create_subscription("t", "keeps");
    broker.producer("t").send_many(300);
    for bookie in &cluster.nodes[1..] {
        broker
            .put("/admin/v2/persistent/public/default/t/unload", "")
            .expect(204);
        broker.stats("t");
        bookie.signal(Signal::STOP);
        assert_eq!(broker.read_all("t").len(), 300);
        bookie.signal(Signal::CONT);
    }
    assert!(!broker.log().contains("cannot be reached"));
}

#[test]
fn a_full_bookie_is_left_out_and_still_serves_reads() {
    let mut cluster = one_broker_on(3, Cluster::new());
    cluster.nodes[0].create_subscription("t", "keeps");
    let mut producer = cluster.nodes[0].producer("t");
    producer.send_many(100);
    let (full, spare) = (cluster.bookie_id(1), cluster.add(&["bookie"]));
    for key in ["diskUsageThreshold", "diskUsageWarnThreshold"] {
        cluster.nodes[1].setup.change(key, 0.001);
    }
    cluster.nodes[1].restart();
    producer.send_many(100);
    wait_until("a read-only bookie", || {
        cluster.bookies("read-only") == [full.clone()]
    });
    assert!(
        cluster
            .ledgers("t")
            .last()
            .unwrap()
            .contains(&cluster.bookie_id(spare))
    );
    cluster.nodes[0].producer("new").send("x");
    assert!(!cluster.ledgers("new")[0].contains(&full));
    cluster.nodes[2].kill();
    cluster.nodes[0].restart();
    assert_eq!(
        numbers(&cluster.nodes[0].read_all("t")),
        Vec::from_iter(0..200)
    );
}
