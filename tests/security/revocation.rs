use serde_json::json;

use crate::{
    authorization::{NAMESPACE, TOPIC, as_root, furnished, grant},
    client::{connect_as, frame_of, produce, subscribe},
    support::{
        Broker, Connection, Producer, Subscribe,
        proto::{base_command::Type, *},
        wait_until,
    },
};

const PARTITION: &str = "persistent://a/n/t-partition-0";

/// How many producers and consumers a topic has.
fn attached(broker: &Broker, topic: &str) -> [usize; 2] {
    let stats = as_root(
        broker,
        "GET",
        &format!("/admin/v2/persistent/a/n/{topic}/stats"),
        "",
    );
    let lists = [
        &stats["publishers"],
        &stats["subscriptions"]["s"]["consumers"],
    ];
    lists.map(|list| list.as_array().map_or(0, Vec::len))
}

fn with_both(broker: &Broker, role: &str) -> Connection {
    let mut connection = connect_as(broker, role);
    produce(&mut connection, PARTITION).unwrap();
    subscribe(&mut connection, PARTITION).unwrap();
    connection
}

/// Whether its producer and its consumer were closed. A review comes before the next command.
fn closed(connection: &mut Connection) -> [bool; 2] {
    connection.ping();
    [Type::CloseProducer, Type::CloseConsumer].map(|kind| connection.has(kind))
}

#[test]
fn each_way_of_losing_a_right_disconnects_what_relied_on_it_and_nothing_else() {
    let broker = furnished();
    let (own, both) = (
        format!("{NAMESPACE}/permissions"),
        r#"["produce","consume"]"#,
    );
    let mut bystander = with_both(&broker, "root");
    for role in ["first", "second", "third", "fourth", "fifth"] {
        as_root(&broker, "POST", &format!("{own}/{role}"), both);
    }
    for role in ["on-topic", "in-batch", "fifth"] {
        as_root(
            &broker,
            "POST",
            &format!("{TOPIC}/permissions/{role}"),
            both,
        );
    }
    let batch = json!([{"topic": "a/n/t", "role": "in-batch"}]).to_string();
    let no_admins = r#"{"adminRoles":[],"allowedClusters":["standalone"]}"#;
    let (all, only_consumer) = ([true; 2], [false, true]);
    for (role, method, path, body, lost) in [
        ("first", "DELETE", format!("{own}/first"), "", all),
        (
            "second",
            "POST",
            format!("{own}/second"),
            r#"["consume"]"#,
            [true, false],
        ),
        ("fifth", "DELETE", format!("{own}/fifth"), "", [false; 2]),
        (
            "on-topic",
            "DELETE",
            format!("{TOPIC}/permissions/on-topic"),
            "",
            all,
        ),
        (
            "in-batch",
            "POST",
            "/admin/v2/namespaces/revokePermissionsOnTopics".into(),
            &batch,
            all,
        ),
        (
            "admin",
            "POST",
            "/admin/v2/tenants/a".into(),
            no_admins,
            all,
        ),
        (
            "third",
            "POST",
            format!("{own}/subscription/s"),
            r#"["fourth","fifth"]"#,
            only_consumer,
        ),
        (
            "fourth",
            "DELETE",
            format!("{own}/s/fourth"),
            "",
            only_consumer,
        ),
        (
            "fifth",
            "POST",
            format!("{NAMESPACE}/subscriptionAuthMode"),
            r#""Prefix""#,
            only_consumer,
        ),
        (
            "other",
            "POST",
            "/admin/v2/brokers/configuration/superUserRoles/root".into(),
            "",
            all,
        ),
    ] {
        let mut connection = with_both(&broker, role);
        as_root(&broker, method, &path, body);
        assert_eq!(closed(&mut connection), lost, "{method} {path}");
        let left = lost.map(|lost| if lost { 1 } else { 2 });
        wait_until("the topic to let go", || {
            attached(&broker, "t-partition-0") == left
        });
        let again = [produce, subscribe].map(|attach| attach(&mut connection, PARTITION).err());
        assert_eq!(
            again,
            lost.map(|it| it.then_some(ServerError::AuthorizationError))
        );
    }
    assert_eq!(closed(&mut bystander), [false; 2]);
}

#[test]
fn an_idle_holder_is_told_at_once_and_a_send_after_the_revocation_is_not_stored() {
    let broker = furnished();
    let mut connection = connect_as(&broker, "writer");
    produce(&mut connection, PARTITION).unwrap();
    let mut reader = connect_as(&broker, "reader");
    subscribe(&mut reader, PARTITION).unwrap();
    let mut producer = Producer {
        connection,
        name: "p".into(),
        next: 0,
    };
    producer.send("before");
    as_root(
        &broker,
        "DELETE",
        &format!("{NAMESPACE}/permissions/writer"),
        "",
    );
    producer.try_post("after").unwrap();
    assert_eq!(closed(&mut producer.connection), [true, false]);
    as_root(
        &broker,
        "DELETE",
        &format!("{NAMESPACE}/permissions/reader"),
        "",
    );
    reader.take(Type::CloseConsumer);
    wait_until("the topic to let go", || {
        attached(&broker, "t-partition-0") == [0, 0]
    });
    let stats = as_root(&broker, "GET", &format!("{TOPIC}-partition-0/stats"), "");
    assert_eq!(stats["subscriptions"]["s"]["msgBacklog"], 1);
}

#[test]
fn a_watcher_that_loses_its_right_loses_its_connection() {
    let broker = furnished();
    let [mut reader, mut writer] = ["reader", "writer"].map(|role| {
        let mut connection = connect_as(&broker, role);
        let watch = CommandWatchTopicList {
            namespace: "a/n".into(),
            topics_pattern: "persistent://a/n/.*".into(),
            ..Default::default()
        };
        connection.write(&frame_of(Type::WatchTopicList, &watch));
        connection.take(Type::WatchTopicListSuccess);
        connection
    });
    as_root(
        &broker,
        "DELETE",
        &format!("{NAMESPACE}/permissions/reader"),
        "",
    );
    assert!(reader.until_closed().is_empty());
    as_root(&broker, "PUT", "/admin/v2/persistent/a/n/new", "");
    writer.take(Type::WatchTopicUpdate);
    as_root(&broker, "DELETE", "/admin/v2/persistent/a/n/new", "");
    as_root(&broker, "DELETE", &format!("{TOPIC}/partitions"), "");
    as_root(&broker, "DELETE", NAMESPACE, "");
    writer.until_closed();
}

#[test]
fn a_producer_that_waits_for_the_topic_does_not_get_it_after_its_revocation() {
    let broker = furnished();
    let exclusive = |role| {
        let mut connection = connect_as(&broker, role);
        let answer = connection.request(|request_id| CommandProducer {
            request_id,
            producer_access_mode: Some(ProducerAccessMode::WaitForExclusive.into()),
            ..Producer::command(PARTITION)
        });
        (
            answer.unwrap().producer_success.unwrap().producer_ready(),
            connection,
        )
    };
    let mut holder = exclusive("root");
    let [mut waiting, mut next] = (holder.1).alive_during(|| ["writer", "admin"].map(exclusive));
    assert_eq!([holder.0, waiting.0, next.0], [true, false, false]);
    as_root(
        &broker,
        "DELETE",
        &format!("{NAMESPACE}/permissions/writer"),
        "",
    );
    waiting.1.ping();
    drop(holder);
    next.1.take(Type::ProducerSuccess);
    waiting.1.take(Type::Error);
    assert!(!waiting.1.has(Type::ProducerSuccess));
}

#[test]
fn no_attach_that_races_a_revocation_outlives_it() {
    const EACH: u64 = 20;
    let broker = furnished();
    let path = format!("{NAMESPACE}/permissions/racer");
    for round in 0..6 {
        let (action, close) = match round % 2 {
            0 => ("produce", Type::CloseProducer),
            _ => ("consume", Type::CloseConsumer),
        };
        grant(&broker, NAMESPACE, "racer", action);
        let mut connection = connect_as(&broker, "racer");
        // Each has to create its topic, which keeps it under way for several fsyncs.
        for id in 0..EACH {
            let topic = format!("persistent://a/n/race-{round}-{id}");
            match action {
                "produce" => connection.send(CommandProducer {
                    request_id: id,
                    producer_id: id,
                    ..Producer::command(&topic)
                }),
                _ => connection.send(CommandSubscribe {
                    request_id: id,
                    consumer_id: id,
                    ..Subscribe::shared(&topic, "s").0
                }),
            }
        }
        as_root(&broker, "DELETE", &path, "");
        let taken = (0..EACH)
            .filter(|id| connection.answer(*id).is_ok())
            .count();
        connection.ping();
        let closes = connection
            .inbox
            .iter()
            .filter(|frame| frame.kind() == close);
        assert_eq!(closes.count(), taken, "round {round}");
    }
}
