//! Lost copies come back.

use std::fs;

use crate::{
    rig::Cluster,
    support::{numbers, wait_until},
};

const COUNT: u64 = 250;

/// Node 0 is the broker. Topic `t` has closed ledgers and an open one.
fn filled(bookies: usize, cluster: Cluster) -> Cluster {
    let cluster = cluster
        .set("openLedgerRereplicationGracePeriod", 0)
        .set("rwRereplicateBackoffMs", 200)
        .set("managedLedgerMaxEntriesPerLedger", 40)
        .set("managedLedgerMinLedgerRolloverTimeMinutes", 0);
    let mut cluster = cluster
        .start_as(&["broker", "--no-bookie"], 1)
        .start_as(&["bookie"], bookies);
    cluster.nodes[0].restart();
    cluster.nodes[0].create_subscription("t", "keeps");
    let mut producer = cluster.nodes[0].producer("t");
    for _ in 0..COUNT / 10 {
        producer.send_all((0..10).map(|_| "a payload to look for"));
    }
    cluster
}

fn assert_whole(cluster: &mut Cluster) {
    cluster.nodes[0].crash_and_restart();
    assert_eq!(
        numbers(&cluster.nodes[0].read_all("t")),
        Vec::from_iter(0..COUNT)
    );
}

/// Every ledger of `t` has been completed on this bookie.
/// Of all ledgers but the `spared` newest.
fn wait_for_repairs(cluster: &Cluster, node: usize, spared: usize) {
    wait_until("the scrubber", || {
        let log = cluster.nodes[node].log();
        let is_repaired = |id: &i64| {
            log.lines().any(|it| {
                it.contains("has its copies again") && it.ends_with(&format!("ledger=\"{id}\""))
            })
        };
        cluster
            .ledger_ids("t")
            .iter()
            .rev()
            .skip(spared)
            .all(is_repaired)
    });
}

#[test]
fn the_copies_of_lost_bookies_are_made_again_down_to_the_write_quorum() {
    let mut cluster = filled(4, Cluster::new().set("lostBookieRecoveryDelay", 0));
    for lost in [1, 2] {
        cluster.nodes[lost].kill();
        cluster.wait_until_no_ledger_names("t", &cluster.bookie_id(lost));
        cluster.wait_until_all_ledgers_are_healed();
    }
    cluster.nodes[0].restart();
    cluster.nodes[3].kill();
    wait_until("marks", || {
        cluster
            .run(&["bookies", "under-replicated"])
            .contains(&cluster.bookie_id(3))
    });
    cluster.add(&["bookie"]);
    cluster.wait_until_no_ledger_names("t", &cluster.bookie_id(3));
    cluster.wait_until_all_ledgers_are_healed();
    cluster.nodes[4].kill();
    cluster.add(&["bookie"]);
    assert_whole(&mut cluster);
}

#[test]
fn a_bookie_that_returns_empty_truncates_nothing_and_is_refilled() {
    let mut cluster = filled(3, Cluster::new());
    cluster.nodes.iter_mut().for_each(|it| it.kill());
    fs::remove_dir_all(cluster.nodes[1].bookie_dir(0)).unwrap();
    // The only copies of a third of the entries are away, so no end can be decided.
    for node in [1, 2, 0] {
        cluster.nodes[node].start_again();
    }
    let stats = cluster.nodes[0].get("/admin/v2/persistent/public/default/t/stats");
    assert!(stats.status >= 500, "{}", stats.body);
    cluster.nodes[3].start_again();
    wait_until("the topic", || {
        cluster.nodes[0]
            .get("/admin/v2/persistent/public/default/t/stats")
            .status
            == 200
    });
    // Recovery may have rewritten all of the last one.
    wait_for_repairs(&cluster, 1, 1);
    cluster.nodes[2].kill();
    assert_whole(&mut cluster);
}

#[test]
fn the_scrubber_repairs_damaged_entries() {
    let mut cluster = filled(3, Cluster::new());
    cluster.nodes[0].restart();
    cluster.nodes[1].stop();
    for file in fs::read_dir(cluster.nodes[1].bookie_dir(0)).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let places =
            Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"to look for")));
        places.iter().step_by(5).for_each(|&at| bytes[at] ^= 1);
        fs::write(path, bytes).unwrap();
    }
    cluster.nodes[1]
        .setup
        .change("bookieScrubIntervalSeconds", 1);
    cluster.nodes[1].start_again();
    wait_for_repairs(&cluster, 1, 0);
    cluster.nodes[2].kill();
    assert_whole(&mut cluster);
}

#[test]
fn one_command_empties_a_bookie() {
    let mut cluster = filled(4, Cluster::new());
    let id = cluster.bookie_id(1);
    let progress = cluster.run(&["bookies", "decommission", &id]);
    assert!(
        progress.contains("ledgers moved") && progress.contains("holds nothing"),
        "{progress}"
    );
    assert!(cluster.ledgers("t").iter().all(|it| !it.contains(&id)));
    assert_eq!(cluster.bookies("leaving"), [&*id]);
    cluster.nodes[1].stop();
    assert!(
        cluster
            .run(&["bookies", "decommission", &id])
            .contains("is decommissioned")
    );
    assert!(!cluster.run(&["bookies", "list"]).contains(&id));
    cluster.nodes[2].kill();
    assert_whole(&mut cluster);

    let refused = cluster
        .command(&["bookies", "decommission", &cluster.bookie_id(3)])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("no bookie is left"),
        "{refused:?}"
    );
    cluster.run(&["bookies", "decommission", "--cancel", &cluster.bookie_id(3)]);
    assert_eq!(cluster.bookies("writable").len(), 2);
}
