//! What the page says, against what clients have done.

use std::{fs, io::Write, net::TcpStream};

use crate::{
    page::Page,
    support::{proto::CommandProducer, *},
    transactions::{self, Coordinator},
};

/// Three topics in two namespaces get 7 entries with 25 messages, of which 6 are delivered.
pub fn traffic(broker: &Broker) -> (Vec<Producer>, Consumer) {
    broker
        .put("/admin/v2/namespaces/public/other", "")
        .expect(204);
    broker.create_subscription("a", "idle");
    let mut consumer = broker.consumer(Subscribe::shared("a", "busy").named("reader"));
    let topics = ["a", "b", "persistent://public/other/c"];
    let mut producers = Vec::from(topics.map(|topic| broker.producer(topic)));
    producers[0].send_many(4);
    producers[0].send(Outgoing::batch(2));
    producers[1].send(Outgoing::new(vec![0; 3000]));
    producers[2].send(Outgoing::batch(18));
    consumer.flow(10);
    let first = consumer.receive_many(5)[0].id;
    consumer.ack([first]);
    (producers, consumer)
}

fn all_levels() -> Setup {
    Setup::default()
        .set("exposeConsumerLevelMetricsInPrometheus", true)
        .set("exposeProducerLevelMetricsInPrometheus", true)
        .set("exposeBundlesMetricsInPrometheus", true)
}

#[test]
fn sums_are_the_same_at_every_level_of_detail() {
    let by_namespace = all_levels().set("exposeTopicLevelMetricsInPrometheus", false);
    for (setup, labels) in [
        (Setup::default(), [true, true, false, false]),
        (all_levels(), [true; 4]),
        (by_namespace, [false; 4]),
    ] {
        let broker = setup.start();
        let _clients = traffic(&broker);
        let page = Page::of(&broker);
        let levels = ["topic", "subscription", "consumer_name", "producer_name"];
        assert_eq!(levels.map(|it| page.has_label(it)), labels);
        for (name, sum) in [
            ("topics_count", 3.0),
            ("producers_count", 3.0),
            ("subscriptions_count", 2.0),
            ("consumers_count", 1.0),
            ("msg_backlog", 9.0),
        ] {
            assert_eq!(page.sum(&format!("pulsar_{name}")), sum, "{name}");
            assert_eq!(page.sum(&format!("pulsar_broker_{name}")), sum, "{name}");
        }
        for name in ["in_bytes_total", "out_bytes_total", "storage_size"] {
            let sum = page.sum(&format!("pulsar_{name}"));
            assert!(sum > 0.0, "{name}");
            assert_eq!(page.sum(&format!("pulsar_broker_{name}")), sum, "{name}");
        }
        for (name, sum) in [
            ("pulsar_in_messages_total", 25.0),
            ("pulsar_out_messages_total", 6.0),
            ("pulsar_storage_write_latency_count", 7.0),
            ("pulsar_entry_size_count", 7.0),
            ("pulsar_entry_size_le_4_kb", 1.0),
            ("pulsar_entry_size_le_overflow", 0.0),
            ("pulsar_broker_publish_latency_count", 7.0),
            ("pulsar_ml_NumberOfMessagesInBacklog", 9.0),
            ("pulsar_ml_cache_inserted_entries_total", 7.0),
            ("pulsar_ml_count", 3.0),
        ] {
            assert_eq!(page.sum(name), sum, "{name}");
        }
        let other = &[("namespace", "public/other")];
        assert_eq!(page.one("pulsar_in_messages_total", other), 18.0);
        assert!(page.one("pulsar_rate_in", other) > 0.0);
    }
}

#[test]
fn clients_and_bundles_have_series_of_their_own() {
    let broker = all_levels().start();
    let _clients = traffic(&broker);
    let page = Page::of(&broker);
    let (busy, reader) = (&[("subscription", "busy")], &[("consumer_name", "reader")]);
    assert_eq!(page.one("pulsar_subscription_back_log", busy), 4.0);
    assert_eq!(page.one("pulsar_subscription_unacked_messages", busy), 5.0);
    assert_eq!(page.one("pulsar_consumer_unacked_messages", reader), 5.0);
    assert_eq!(page.one("pulsar_consumer_available_permits", reader), 4.0);
    assert_eq!(page.one("geminga_consumer_out_messages_total", reader), 6.0);
    let [a, b] = ["a", "b"].map(full_name);
    assert!(page.one("pulsar_producer_msg_average_Size", &[("topic", &b)]) > 3000.0);
    let age = |topic| page.one("pulsar_storage_backlog_age_seconds", &[("topic", topic)]);
    assert_eq!(age(&b), -1.0);
    wait_until("the age of the backlog", || {
        let ages = Page::of(&broker).all("pulsar_storage_backlog_age_seconds", &[("topic", &a)]);
        ages.first() >= Some(&1.0)
    });
    assert_eq!(page.sum("pulsar_bundle_topics_count"), 3.0);
}

#[test]
fn consumers_of_one_name_and_id_share_a_series_whatever_that_name_is() {
    let broker = all_levels().start();
    let name = "x\"} 1\nforged{cluster=\"standalone\"} 2\\";
    let _consumers = [3, 4].map(|permits| {
        let mut consumer = broker.consumer(Subscribe::shared("t", "s").named(name));
        consumer.flow(permits);
        consumer.expect_nothing();
        consumer
    });
    let (page, labels) = (Page::of(&broker), &[("consumer_name", name)]);
    assert_eq!(page.one("pulsar_consumer_available_permits", labels), 7.0);
    assert!(!page.names().contains("forged"));
}

#[test]
fn a_partition_may_have_a_label_of_its_own() {
    let broker = Setup::default()
        .set("splitTopicAndPartitionLabelInPrometheus", true)
        .set("exposeManagedLedgerMetricsInPrometheus", false)
        .start();
    let path = "/admin/v2/persistent/public/default/p/partitions";
    broker.put(path, "2").expect(204);
    broker.producer("p-partition-1").send_many(2);
    broker.producer("plain").send_many(3);
    let page = Page::of(&broker);
    for (topic, partition, count) in [("p", "1", 2.0), ("plain", "-1", 3.0)] {
        let labels = [("topic", &*full_name(topic)), ("partition", partition)];
        assert_eq!(page.one("pulsar_in_messages_total", &labels), count);
    }
    assert!(!page.names().contains("pulsar_ml_StoredMessagesSize"));
}

#[test]
fn connections_lookups_and_transactions_are_counted() {
    let setup = transactions::enabled().set("brokerMaxConnections", 1);
    let broker = setup.start();
    let mut coordinator = Coordinator::of(&broker);
    let txns = [(); 4].map(|()| coordinator.begin(&[]));
    coordinator.commit(txns[0]).unwrap();
    coordinator.commit(txns[1]).unwrap();
    coordinator.abort(txns[2]).unwrap();
    Connection::open(broker.address).until_closed();
    let lookup =
        |namespace| broker.get(&format!("/lookup/v2/topic/persistent/public/{namespace}/t"));
    broker
        .put("/admin/v2/persistent/public/default/t", "")
        .expect(204);
    lookup("default").expect(200);
    lookup("missing").expect(404);
    let page = Page::of(&broker);
    for (name, count) in [
        ("txn_created_total", 4.0),
        ("txn_committed_total", 2.0),
        ("txn_aborted_total", 1.0),
        ("txn_active_count", 1.0),
        ("active_connections", 1.0),
        ("connection_create_success_count", 1.0),
        ("connection_create_fail_count", 1.0),
        ("broker_lookup_answers_total", 1.0),
        ("broker_lookup_count", 1.0),
        ("broker_lookup_failures_total", 1.0),
    ] {
        assert_eq!(page.sum(&format!("pulsar_{name}")), count, "{name}");
    }
    drop(coordinator);
    wait_until("the connection to be counted as closed", || {
        let page = Page::of(&broker);
        page.sum("pulsar_active_connections") == 0.0
            && page.sum("pulsar_connection_closed_total_count") >= 1.0
    });
}

#[test]
fn storage_is_measured_from_the_journal_to_a_cold_read() {
    let mut broker = Setup::default().bookies(3).start();
    broker.create_subscription("t", "s");
    let large = (0..30).map(|_| Outgoing::new(vec![7; 10_000]));
    broker.producer("t").send_all(large);
    let added = |page: &Page| {
        let counts = page.all("bookkeeper_server_ADD_ENTRY_count", &[("success", "true")]);
        counts.iter().sum::<f64>()
    };
    let page = wait_for("two copies of each entry on the page", || {
        let page = Page::of(&broker);
        let stored = page.sum("bookie_ACTIVE_ENTRY_LOG_SPACE_BYTES");
        (added(&page) >= 60.0 && stored > 600_000.0).then_some(page)
    });
    assert_eq!(page.all("bookie_SERVER_STATUS", &[]), [1.0; 3]);
    assert!((600_000.0..620_000.0).contains(&page.sum("bookie_WRITE_BYTES")));
    assert!(page.sum("bookie_journal_JOURNAL_WRITE_BYTES") > page.sum("bookie_WRITE_BYTES"));
    let logical = page.sum("pulsar_storage_logical_size");
    assert_eq!(page.sum("pulsar_storage_size"), 2.0 * logical);
    let slowest = [("success", "true"), ("quantile", "1.0")];
    let syncs = page.all("bookie_journal_JOURNAL_SYNC", &slowest);
    assert!(
        syncs.len() == 3 && syncs.iter().all(|ms| *ms > 0.0),
        "{syncs:?}"
    );
    for name in [
        "geminga_bookie_disk_free_bytes",
        "geminga_metadata_reserve_bytes",
        "pulsar_metadata_store_put_bytes_total",
        "pulsar_metadata_store_ops_latency_ms_count",
        "pulsar_topic_load_times_count",
    ] {
        assert!(page.sum(name) > 0.0, "{name}");
    }

    broker.restart();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    consumer.flow(30);
    consumer.receive_many(30);
    let page = Page::of(&broker);
    assert!(page.sum("pulsar_ml_cache_misses_rate") > 0.0);
    assert!(page.sum("bookie_read_cache_misses") > 0.0);
    assert!(page.sum("bookie_READ_BYTES") >= 300_000.0);
    assert!(page.sum("geminga_bookie_disk_read_bytes_total") >= 300_000.0);
    let miss_rate = page.sum("pulsar_ml_cache_misses_rate");
    assert!(page.sum("pulsar_ml_cache_misses_throughput") > 1000.0 * miss_rate);
    assert!(page.sum("bookie_read_cache_misses_count") > 0.0);

    let topic = "/admin/v2/persistent/public/default/t?force=true";
    broker.delete(topic).expect(204);
    wait_until("its ledgers and their space to be given up", || {
        let page = Page::of(&broker);
        let freed = page.sum("bookie_RECLAIMED_DELETION_SPACE_BYTES")
            + page.sum("bookie_RECLAIMED_COMPACTION_SPACE_BYTES");
        page.sum("bookie_DELETED_LEDGER_COUNT") >= 2.0
            && freed >= 300_000.0
            && page.sum("bookkeeper_server_READ_ENTRY_IN_PROGRESS") == 0.0
            && page.sum("bookkeeper_server_READ_ENTRY_BLOCKED") == 0.0
    });
}

#[test]
fn a_bookie_that_has_lost_its_folder_shows_as_stopped() {
    let broker = Setup::default().bookies(3).start();
    let folder = broker.bookie_dir(1);
    wait_until("the folder to be gone", || {
        fs::remove_dir_all(&folder).is_ok()
    });
    wait_until("its status", || {
        Page::of(&broker).all("bookie_SERVER_STATUS", &[]) == [1.0, -1.0, 1.0]
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_process_is_measured() {
    let broker = Broker::start();
    let _connections = Vec::from_iter((0..50).map(|_| broker.connect()));
    let page = Page::of(&broker);
    assert!((50.0..150.0).contains(&page.sum("process_open_fds")));
    assert!((1e6..1e9).contains(&page.sum("process_resident_memory_bytes")));
    wait_until("scrapes to cost some CPU", || {
        let later = Page::of(&broker);
        later.sum("process_cpu_seconds_total") > page.sum("process_cpu_seconds_total")
            && later.sum("pulsar_lb_cpu_usage") > 0.0
    });
}

#[test]
fn a_page_of_many_topics_is_whole_and_readers_that_leave_give_up_their_turn() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for id in 0..600 {
        let topic = format!("non-persistent://public/default/t{id}");
        let open = |request_id| CommandProducer {
            request_id,
            producer_id: id,
            ..Producer::command(&topic)
        };
        connection.request(open).unwrap();
    }
    for _ in 0..10 {
        let mut socket = TcpStream::connect(broker.web).unwrap();
        let request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
        socket.write_all(request).unwrap();
        socket.peek(&mut [0]).unwrap();
    }
    let page = Page::of(&broker);
    assert_eq!(page.all("pulsar_rate_in", &[]).len(), 600);
    assert_eq!(page.sum("pulsar_broker_topics_count"), 600.0);
    assert_eq!(page.sum("pulsar_ml_count"), 0.0);
}
