//! Starting, refusing to start, and stopping.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use crate::{
    load::{Consumed, Publisher, audit, unacked},
    support::*,
};

#[track_caller]
fn assert_one_line_naming(output: &str, cause: &str) {
    assert!(
        output.lines().count() == 1 && output.contains(cause),
        "expected one line with {cause:?}, got:\n{output}"
    );
}

#[track_caller]
fn expect_refusal(setup: Setup, cause: &str) {
    let command = setup.command();
    assert_one_line_naming(&setup.refused(command), cause);
}

#[test]
fn with_no_arguments_the_data_goes_to_the_current_folder() {
    let setup = Setup::default();
    let mut command = geminga();
    command
        .current_dir(setup.scratch())
        .env("PULSAR_PREFIX_brokerServicePort", "0")
        .env("PULSAR_PREFIX_webServicePort", "0")
        .env("PULSAR_PREFIX_diskUsageThreshold", "0.999");
    let mut broker = setup.start_with(command);
    broker.create_subscription("t", "s");
    broker.producer("t").send("kept");
    assert_eq!(broker.data_dir(), broker.setup.scratch().join("data"));
    assert!(broker.data_dir().join("metadata").is_dir());
    assert!(broker.bookie_dir(0).is_dir() && !broker.bookie_dir(1).exists());
    broker.restart();
    assert_eq!(unacked(&broker, "t", "s")[0].text(), "kept");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    for (variable, flag, expected) in [
        (None, None, 2001),
        (Some("2002"), None, 2002),
        (Some("2002"), Some("maxMessageSize=2003"), 2003),
    ] {
        let setup = Setup::default();
        let file = setup.scratch().join("standalone.conf");
        fs::write(&file, "# A comment\nmaxMessageSize=2001\n").unwrap();
        let mut command = setup.command();
        command.arg("--config").arg(file);
        command.envs(variable.map(|value| ("PULSAR_PREFIX_maxMessageSize", value)));
        command.args(flag.iter().flat_map(|flag| ["--set", flag]));
        let broker = setup.start_with(command);
        let connected = Connection::open(broker.address).handshake(21);
        assert_eq!(connected.max_message_size, Some(expected));
    }
}

#[test]
fn a_second_process_on_a_data_directory_is_refused() {
    let mut broker = Broker::start();
    broker.create_subscription("t", "s");
    let mut producer = broker.producer("t");
    producer.send("before");
    let mut second = Setup::default();
    second.data_dir = broker.data_dir().into();
    expect_refusal(second, broker.data_dir().to_str().unwrap());
    producer.send("after");
    broker.crash_and_restart();
    assert_eq!(numbers(&unacked(&broker, "t", "s")), [0, 1]);
}

#[test]
fn a_taken_port_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    for setting in ["brokerServicePort", "webServicePort"] {
        expect_refusal(Setup::default().set(setting, port), &port.to_string());
    }
}

#[test]
fn a_data_directory_that_is_a_file_is_named() {
    let setup = Setup::default();
    fs::write(&setup.data_dir, "").unwrap();
    let path = setup.data_dir.display().to_string();
    expect_refusal(setup, &path);
}

#[test]
fn an_unwritable_folder_is_named() {
    const NOBODY: u32 = 65534;
    let open = tempfile::tempdir().unwrap();
    fs::set_permissions(&open, Permissions::from_mode(0o755)).unwrap();
    let mut setup = Setup::default();
    setup.data_dir = open.path().join("read-only");
    fs::create_dir(&setup.data_dir).unwrap();
    fs::set_permissions(&setup.data_dir, Permissions::from_mode(0o555)).unwrap();

    let mut command = setup.command();
    if rustix::process::geteuid().is_root() {
        // Root may write anywhere, so another user runs a copy that it can reach. `cp` makes the
        // copy, since a file that any fork of this process has open for writing cannot be run.
        let copy = open.path().join("geminga");
        let copied = Command::new("cp")
            .arg(command.get_program())
            .arg(&copy)
            .status();
        assert!(copied.unwrap().success());
        fs::set_permissions(&copy, Permissions::from_mode(0o755)).unwrap();
        let mut unprivileged = Command::new(copy);
        unprivileged
            .args(command.get_args())
            .env_clear()
            .uid(NOBODY)
            .gid(NOBODY);
        command = unprivileged;
    }
    let path = setup.data_dir.display().to_string();
    let output = setup.refused(command);
    assert_one_line_naming(&output, &path);
    assert!(
        output.to_lowercase().contains("permission denied"),
        "{output}"
    );
}

#[test]
fn a_bad_setting_is_named() {
    for (key, value) in [
        ("brokerServicePort", "65536"),
        ("maxMessageSize", "large"),
        ("maxMessageSize", "1"),
        ("allowAutoTopicCreation", "perhaps"),
        ("bindAddress", "1.2.3"),
        ("diskUsageThreshold", "NaN"),
        ("managedLedgerDigestType", "SHA3"),
        ("managedLedgerDefaultWriteQuorum", "2"),
        ("managedLedgerDefaultAckQuorum", "0"),
        ("maxMesageSize", "2048"),
    ] {
        expect_refusal(Setup::default().set(key, value), key);
    }
}

#[test]
fn a_missing_or_bad_settings_file_is_named() {
    for (content, cause) in [
        (None, "my.conf"),
        (Some("maxMessageSize=large"), "maxMessageSize"),
    ] {
        let setup = Setup::default();
        let file = setup.scratch().join("my.conf");
        if let Some(content) = content {
            fs::write(&file, content).unwrap();
        }
        let mut command = setup.command();
        command.arg("--config").arg(file);
        assert_one_line_naming(&setup.refused(command), cause);
    }
}

#[test]
fn sigterm_under_load_exits_cleanly_and_keeps_sends_and_acks() {
    let mut random = seeded(1);
    let mut broker = Setup::default().entries_per_ledger(500).start();
    broker.create_subscription("t", "keep");
    let mut published = Vec::new();
    let mut consumed = Consumed::default();
    for _ in 0..3 {
        let consumer = consumed.resume(&broker, "t", "work", random.fork());
        let publisher = Publisher::start(&broker, "t");
        publisher.await_receipts(random.usize(300..900));
        broker.restart();
        published.push(publisher.finish());
        consumed = consumer.join().unwrap();
    }
    let stored = audit(&broker, "t", &published);
    consumed.audit(&broker, "t", "work", &stored);
}

#[test]
fn sigterm_keeps_the_latest_acks_that_asked_for_no_receipt() {
    let mut broker = Broker::start();
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    let ids = broker.producer("t").send_many(10);
    consumer.read_through(ids[9]);
    consumer.ack_without_receipt(ids[1..].iter().copied());
    consumer.last_id();
    broker.restart();
    assert_eq!(numbers(&unacked(&broker, "t", "s")), [0]);
}

#[test]
fn sigterm_is_not_held_up_by_clients_that_have_stalled() {
    let mut broker = Setup::default()
        .set("brokerShutdownTimeoutMs", 600_000)
        .set("keepAliveIntervalSeconds", 0)
        .start();
    let mut deaf = broker.consumer(Subscribe::exclusive("t", "s"));
    deaf.flow(100);
    broker
        .producer("t")
        .send_all((0..30).map(|_| Outgoing::new(vec![0; 1 << 20])));
    let _mute = Connection::open(broker.address);
    let mut half_request = Connection::open(broker.web);
    half_request.write(b"GET /metrics HTTP/1.1\r\n");
    broker.get("/admin/v2/brokers/ready").expect(200);
    broker.stop();
}
