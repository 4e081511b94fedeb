//! BookKeeper's client on our bookies, and our broker on BookKeeper's.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::LazyLock,
};

use tempfile::TempDir;

use crate::{
    keys::Authority,
    rig::Cluster,
    support::{
        Setup,
        java::{self, JavaBookie},
        numbers, wait_until,
    },
};

fn run_java_client(cluster: &Cluster, arguments: &[&str]) {
    static CLASSES: LazyLock<TempDir> = LazyLock::new(|| java::compile("tests/cluster/java"));
    let mut client = java::command("Ledgers", Some(CLASSES.path()));
    client.arg(format!("zk+hierarchical://{}/ledgers", cluster.root));
    let run = client.args(arguments).output().unwrap();
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
}

#[test]
fn the_java_client_uses_our_bookies_over_both_protocols() {
    let cluster = Cluster::new().start_as(&["bookie"], 3);
    run_java_client(&cluster, &["v2"]);
    run_java_client(&cluster, &["v3"]);
}

#[test]
fn with_tls_only_trusted_clients_are_served() {
    let files = Setup::default();
    let authority = Authority::new(&files, "authority");
    let own = authority.issue("localhost");
    let (chain, key, trust) = (
        format!("{own}.pem"),
        format!("{own}.key"),
        authority.file("ca.pem"),
    );
    let mut cluster = Cluster::new()
        .set(
            "tlsProviderFactoryClass",
            "org.apache.bookkeeper.tls.TLSContextFactory",
        )
        .set("tlsClientAuthentication", true)
        .set("tlsCertificatePath", &chain)
        .set("tlsKeyStore", &key)
        .set("tlsTrustStore", &trust)
        .start_as(&["bookie"], 3);
    let settings = format!(
        "tlsProviderFactoryClass=org.apache.bookkeeper.tls.TLSContextFactory tlsProvider=JDK \
         tlsClientAuthentication=true clientKeyStoreType=PEM clientTrustStoreType=PEM \
         clientKeyStore={key} tlsCertificatePath={chain} clientTrustStore={trust}"
    );
    for protocol in ["v2", "v3"] {
        run_java_client(
            &cluster,
            &Vec::from_iter([protocol].into_iter().chain(settings.split(' '))),
        );
    }
    let broker = cluster.add(&["broker", "--no-bookie"]);
    cluster.nodes[broker].producer("t").send_many(10);

    let mut plain = TcpStream::connect(cluster.bookie_id(0)).unwrap();
    plain
        .write_all(&[&[0, 0, 0, 20, 2, 2, 0, 0][..], &[0; 16]].concat())
        .unwrap();
    assert_eq!(plain.read(&mut [0]).unwrap(), 0);
    cluster.nodes[0].logged("did not start TLS");
}

#[test]
fn bad_frames_end_only_their_connection() {
    let cluster = Cluster::new().start_as(&["bookie"], 1);
    let last_entry = [&[0, 0, 0, 20, 2, 2, 0, 0][..], &[0; 8], &[0xff; 8]].concat();
    let frames: [&[u8]; 6] = [
        &[0, 0, 0, 0],
        &[0x7f, 0, 0, 0],
        &[0, 0, 0, 1, 2],
        &[0, 0, 0, 4, 2, 9, 0, 0],
        &[0, 0, 0, 5, 2, 1, 0, 0, 1],
        &[0, 0, 0, 2, 0x0a, 0x7f],
    ];
    let mut socket = TcpStream::connect(cluster.bookie_id(0)).unwrap();
    socket
        .write_all(&[0, 0, 0, 9, 2, 3, 0, 0, 0x0a, 1, b'x', 0x12, 0])
        .unwrap();
    let mut reply = [0; 30];
    socket.read_exact(&mut reply).unwrap();
    assert_eq!(&reply[10..28], b"AuthDisabledPlugin");
    for frame in frames {
        let mut socket = TcpStream::connect(cluster.bookie_id(0)).unwrap();
        socket.write_all(&last_entry).unwrap();
        let mut reply = [0; 28];
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(reply[8..12], [0, 0, 0, 1], "no such ledger");
        socket.write_all(frame).unwrap();
        assert_eq!(socket.read(&mut reply).unwrap(), 0, "{frame:?}");
    }
    assert!(!cluster.nodes[0].log().contains("panic"));
}

#[test]
fn our_broker_runs_on_java_bookies_and_on_both_kinds() {
    let mut cluster = Cluster::new()
        .set("lostBookieRecoveryDelay", 0)
        .set("openLedgerRereplicationGracePeriod", 0);
    cluster.add(&["broker", "--no-bookie"]);
    let mut theirs = Vec::from_iter((0..3).map(|_| JavaBookie::launch(&cluster.root, "")));
    wait_until("three bookies", || cluster.bookies("writable").len() == 3);
    let broker = &mut cluster.nodes[0];
    broker.create_subscription("t", "keeps");
    broker.producer("t").send_many(500);
    broker.crash_and_restart();
    assert_eq!(numbers(&broker.read_all("t")), Vec::from_iter(0..500));

    // Ours takes the place of one of theirs, in the open ledger and in the closed one.
    let ours = cluster.add(&["bookie"]);
    let mut producer = cluster.nodes[0].producer("t");
    producer.next = 500;
    producer.send_many(100);
    theirs[0].kill();
    producer.send_many(100);
    cluster.wait_until_no_ledger_names("t", &format!("127.0.0.1:{}", theirs[0].port));
    assert!(
        cluster
            .ledgers("t")
            .iter()
            .any(|it| it.contains(&cluster.bookie_id(ours)))
    );
    cluster.wait_until_all_ledgers_are_healed();
    theirs[1].kill();
    cluster.nodes[0].crash_and_restart();
    assert_eq!(
        numbers(&cluster.nodes[0].read_all("t")),
        Vec::from_iter(0..700)
    );
}
