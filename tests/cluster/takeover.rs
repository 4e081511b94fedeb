//! Metadata that comes from elsewhere: from Apache Pulsar, from a standalone, from a backup.

use std::{fs, path::Path, process::Output};

use serde_json::json;

use crate::{
    rig::Cluster,
    support::{
        Broker, Consumer, Producer, Setup, Subscribe, geminga,
        java::{self, JavaBookie, Process, free_port},
        numbers, wait_until,
    },
};

const ADMIN: &str = "/admin/v2/persistent/shop/orders";

#[track_caller]
fn succeed(run: Output) {
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
}

/// Pulsar's own broker and bookie, with what `Seed.java` puts in. The broker is then killed.
fn seed_with_pulsar(cluster: &Cluster, folder: &Path) -> JavaBookie {
    let (store, [port, web]) = (
        format!("zk:{}", cluster.root),
        [(); 2].map(|()| free_port()),
    );
    let urls = [
        format!("pulsar://127.0.0.1:{port}"),
        format!("http://127.0.0.1:{web}"),
    ];
    let mut setup = java::command("org.apache.pulsar.PulsarClusterMetadataSetup", None);
    setup.args([
        "--cluster",
        "east",
        "--metadata-store",
        &store,
        "--configuration-metadata-store",
        &store,
    ]);
    setup.args([
        "--web-service-url",
        &urls[1],
        "--initial-num-transaction-coordinators",
        "2",
    ]);
    succeed(setup.output().unwrap());
    let bookie = JavaBookie::launch(&cluster.root, "");
    let settings = format!(
        "clusterName=east metadataStoreUrl={store} configurationMetadataStoreUrl={store} \
         brokerServicePort={port} webServicePort={web} bindAddress=127.0.0.1 advertisedAddress=127.0.0.1 \
         managedLedgerDefaultEnsembleSize=1 managedLedgerDefaultWriteQuorum=1 managedLedgerDefaultAckQuorum=1 \
         managedLedgerMaxEntriesPerLedger=12 managedLedgerMinLedgerRolloverTimeMinutes=0 \
         managedLedgerDefaultMarkDeleteRateLimit=0 managedLedgerInfoCompressionType=LZ4 \
         managedCursorInfoCompressionType=ZSTD managedLedgerInfoCompressionThresholdInBytes=0 \
         managedCursorInfoCompressionThresholdInBytes=0 managedLedgerCacheSizeMB=32 \
         acknowledgmentAtBatchIndexLevelEnabled=true transactionCoordinatorEnabled=true \
         metadataStoreSessionTimeoutMillis=10000 loadBalancerOverrideBrokerNicSpeedGbps=1"
    );
    fs::write(folder.join("broker.conf"), settings.replace(' ', "\n")).unwrap();
    bookie.wait_until_serving();
    let mut broker = java::command("org.apache.pulsar.PulsarBrokerStarter", None);
    let broker = Process::start(
        broker.args(["--broker-conf", "broker.conf"]),
        &folder.join("log"),
    );
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    broker.wait_until("Pulsar", || {
        agent
            .get(format!("{}/admin/v2/brokers/health", urls[1]))
            .call()
            .is_ok()
    });
    let classes = java::compile("tests/cluster/pulsar");
    succeed(
        java::command("Seed", Some(classes.path()))
            .args(&urls)
            .output()
            .unwrap(),
    );
    let refused = cluster.command(&["metadata", "takeover"]).output().unwrap();
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("is not Geminga"),
        "{refused:?}"
    );
    bookie
}

fn topic(name: &str) -> String {
    format!("persistent://shop/orders/{name}")
}

fn attach(cluster: &Cluster, name: &str, subscribe: impl FnOnce(&str) -> Subscribe) -> Consumer {
    let mut consumer = cluster
        .owner(&topic(name))
        .consumer(subscribe(&topic(name)));
    consumer.flow(1000);
    consumer
}

fn texts(mut consumer: Consumer, count: usize) -> Vec<String> {
    consumer
        .receive_exactly(count)
        .iter()
        .map(|it| it.text().to_owned())
        .collect()
}

#[test]
fn a_pulsar_cluster_is_taken_over_with_all_that_it_holds() {
    let (files, cluster) = (Setup::default(), Cluster::new().set("clusterName", "east"));
    let _bookie = seed_with_pulsar(&cluster, files.scratch());
    let take_over = |options: &[&str]| {
        cluster
            .command(&["metadata", "takeover", "--set", "clusterName=east"])
            .args(options)
            .output()
            .unwrap()
    };
    wait_until("Pulsar's session to end", || {
        String::from_utf8_lossy(&take_over(&[]).stderr).contains("cannot be carried over")
    });
    let export = |name: &str| {
        let path = files.scratch().join(name);
        cluster.run(&["metadata", "export", path.to_str().unwrap()]);
        Vec::from_iter(
            fs::read_to_string(path)
                .unwrap()
                .lines()
                .filter(|it| it.starts_with(r#"{"node""#))
                .map(str::to_owned),
        )
    };
    let (before, dry) = (export("before"), take_over(&["--dry-run"]));
    let report = String::from_utf8(dry.stdout).unwrap();
    assert!(
        !dry.status.success()
            && report.matches("not carried over").count() == 1
            && report.contains("is open"),
        "{report}"
    );
    assert!(before == export("after"), "a dry run has written something");

    let cluster = cluster
        .set("takeoverAcceptLosses", true)
        .start_as(&["bookie"], 2)
        .start_as(&["broker", "--no-bookie"], 2);
    let get = |path: &str| cluster.ask("GET", path, "").json();
    assert_eq!(get("/admin/v2/tenants/shop")["adminRoles"], json!(["boss"]));
    assert_eq!(
        get("/admin/v2/namespaces/shop/orders/retention")["retentionTimeInMinutes"],
        600
    );
    assert_eq!(
        get("/admin/v2/namespaces/shop/orders/permissions"),
        json!({ "app": ["produce"] })
    );
    let names = [
        "deals",
        "holes",
        "later",
        "parts-partition-0",
        "parts-partition-1",
        "parts-partition-2",
        "table",
        "unloaded",
    ];
    assert_eq!(get(ADMIN), json!(names.map(topic)));
    assert_eq!(
        get(&format!("{ADMIN}/holes/retention"))["retentionSizeInMB"],
        80
    );
    assert_eq!(get(&format!("{ADMIN}/parts/maxProducers")), 7);
    assert_eq!(get(&format!("{ADMIN}/parts/maxConsumers?isGlobal=true")), 6);
    assert_eq!(
        get(&format!("{ADMIN}/parts/slow/dispatchRate"))["dispatchThrottlingRateInMsg"],
        11
    );
    assert_eq!(
        get(&format!("{ADMIN}/parts/backlogQuotaMap"))["destination_storage"]["limitSize"],
        1 << 20
    );
    cluster
        .ask("GET", &format!("{ADMIN}/parts/messageTTL"), "")
        .expect(204);
    assert_eq!(
        get("/admin/v2/schemas/shop/orders/holes/schema")["type"],
        "STRING"
    );

    for name in ["holes", "unloaded"] {
        assert_eq!(
            get(&format!("{ADMIN}/{name}/subscription/a%20b/properties")),
            json!({ "team": "blue" })
        );
        let rest = attach(&cluster, name, |it| Subscribe::shared(it, "a b")).receive_exactly(8);
        let numbers = ["3", "17", "35", "36", "37", "38", "39"];
        assert!(
            rest.iter()
                .zip(numbers)
                .all(|(it, number)| it.payload.ends_with(number.as_bytes())),
            "{name}"
        );
        assert_eq!(rest[7].command.ack_set, [0b010], "{name}");
        assert_eq!(cluster.owner(&topic(name)).read_all(&topic(name)).len(), 41);
    }
    let compacted = attach(&cluster, "table", |it| {
        Subscribe::exclusive(it, "new").with(|it| it.read_compacted = Some(true))
    });
    assert_eq!(texts(compacted, 3), ["b1", "a2", "b2"]);
    assert_eq!(
        texts(
            attach(&cluster, "deals", |it| Subscribe::exclusive(it, "s")),
            2
        ),
        ["committed", "plain"]
    );
    let named = crate::support::proto::CommandProducer {
        producer_name: Some("seed".into()),
        ..Producer::command(&topic("later"))
    };
    let mut producer = cluster.owner(&topic("later")).try_producer(named).unwrap();
    producer.next = 1;
    producer.send("repeated");
    producer.send("new");
    assert_eq!(
        texts(
            attach(&cluster, "later", |it| Subscribe::shared(it, "s")),
            2
        ),
        ["prompt", "new"]
    );
    cluster
        .owner(&topic("parts-partition-1"))
        .producer(&topic("parts-partition-1"))
        .send("x");
}

fn transfer(verb: &str, broker: &Broker, file: &Path) -> Output {
    geminga()
        .args(["metadata", verb])
        .arg(file)
        .arg("--data-dir")
        .arg(broker.data_dir())
        .output()
        .unwrap()
}

fn filled_standalone() -> (Broker, std::path::PathBuf) {
    let mut broker = Broker::start();
    let (mut consumer, file) = (
        broker.consumer(Subscribe::shared("t", "s")),
        broker.setup.scratch().join("export"),
    );
    let ids = broker.producer("t").send_many(5);
    consumer.ack([ids[0], ids[2]]);
    assert!(String::from_utf8_lossy(&transfer("export", &broker, &file).stderr).contains("in use"));
    broker.stop();
    succeed(transfer("export", &broker, &file));
    (broker, file)
}

fn assert_backlog(broker: &Broker, expected: &[u64]) {
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    consumer.flow(100);
    assert_eq!(numbers(&consumer.receive_exactly(expected.len())), expected);
}

#[test]
fn a_standalone_grows_into_a_cluster() {
    let ((mut standalone, file), mut cluster) = (filled_standalone(), Cluster::new());
    let whole = fs::read_to_string(&file).unwrap();
    let short = file.with_extension("short");
    fs::write(&short, &whole[..whole.trim_end().rfind('\n').unwrap()]).unwrap();
    let import = |file: &Path| {
        cluster
            .command(&["metadata", "import"])
            .arg(file)
            .output()
            .unwrap()
    };
    assert!(String::from_utf8_lossy(&import(&short).stderr).contains("not of a whole export"));
    succeed(import(&file));
    assert!(String::from_utf8_lossy(&import(&file).stderr).contains("in use"));
    let mut first = cluster.setup(&["broker"]);
    first.data_dir = standalone.data_dir().into();
    cluster.nodes.push(first.start());
    let cluster = cluster.start(2);
    cluster.move_topic("t", 2);
    let mut producer = cluster.nodes[2].producer("t");
    producer.next = 5;
    producer.send("x");
    assert_backlog(&cluster.nodes[2], &[1, 3, 4, 5]);
    drop(cluster);
    assert!(
        standalone.try_start_again().is_err(),
        "its old metadata would delete the new ledgers"
    );
}

#[test]
fn a_backup_restores_a_standalone_and_costs_newer_data_only_with_consent() {
    let (mut broker, file) = filled_standalone();
    let restore = |broker: &Broker| {
        fs::remove_dir_all(broker.data_dir().join("metadata")).unwrap();
        succeed(transfer("import", broker, &file));
    };
    restore(&broker);
    broker.start_again();
    assert_backlog(&broker, &[1, 3, 4]);
    broker.producer("newer").send_many(3);
    broker.stop();
    restore(&broker);
    for _ in 0..5 {
        assert!(
            broker.try_start_again().is_err() && broker.log().contains("bookieAcceptOlderMetadata")
        );
    }
    broker.setup.change("bookieAcceptOlderMetadata", true);
    broker.start_again();
    broker.create_subscription("newer", "s");
    broker.producer("newer").send("x");
    assert_eq!(broker.read_all("newer").len(), 1);
}
