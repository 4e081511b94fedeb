use crate::{
    script,
    support::{
        Broker, Connection, full_name,
        proto::{base_command::Type, command_get_topics_of_namespace::Mode, *},
    },
};

const PATTERN: &str = "persistent://public/default/a:.*";

fn list(
    connection: &mut Connection,
    mode: Mode,
    pattern: &str,
    hash: Option<String>,
) -> CommandGetTopicsOfNamespaceResponse {
    let answer = connection.request(|request_id| CommandGetTopicsOfNamespace {
        request_id,
        namespace: "public/default".into(),
        mode: Some(mode.into()),
        topics_pattern: Some(pattern.into()),
        topics_hash: hash,
        ..Default::default()
    });
    answer.unwrap().get_topics_of_namespace_response.unwrap()
}

fn watch(
    connection: &mut Connection,
    watcher_id: u64,
    pattern: &str,
    topics_hash: Option<String>,
) -> Result<CommandWatchTopicListSuccess, CommandError> {
    let request_id = connection.next_request_id();
    connection.send(BaseCommand {
        r#type: Type::WatchTopicList.into(),
        watch_topic_list: Some(CommandWatchTopicList {
            request_id,
            watcher_id,
            namespace: "public/default".into(),
            topics_pattern: pattern.into(),
            topics_hash,
        }),
        ..Default::default()
    });
    let answers = [Type::WatchTopicListSuccess, Type::Error];
    let answer = connection.try_take(|frame| answers.contains(&frame.kind()));
    let answer = *answer.unwrap().command;
    (answer.watch_topic_list_success).ok_or_else(|| answer.error.unwrap())
}

fn close(connection: &mut Connection, watcher_id: u64) {
    let closed = connection.request(|request_id| BaseCommand {
        r#type: Type::WatchTopicListClose.into(),
        watch_topic_list_close: Some(CommandWatchTopicListClose {
            request_id,
            watcher_id,
        }),
        ..Default::default()
    });
    closed.unwrap();
}

fn update(connection: &mut Connection) -> CommandWatchTopicUpdate {
    let frame = connection.take(Type::WatchTopicUpdate);
    frame.command.watch_topic_update.unwrap()
}

#[test]
fn the_broker_filters_by_a_pattern_that_it_can_use_and_says_when_it_has_not() {
    let broker = Broker::start();
    script(
        &broker,
        "204 PUT ~/a:1/partitions 1\n204 PUT ~/ba:\n204 PUT ^/a:2",
    );
    let mut connection = broker.connect();
    let (stored, light) = (
        full_name("a:1-partition-0"),
        "non-persistent://public/default/a:2",
    );
    for (mode, topics) in [
        (Mode::Persistent, vec![&*stored]),
        (Mode::NonPersistent, vec![light]),
        (Mode::All, vec![light, &*stored]),
    ] {
        let listed = list(&mut connection, mode, PATTERN, None);
        assert!(listed.filtered() && listed.changed());
        assert_eq!(listed.topics, topics);
        let again = list(&mut connection, mode, PATTERN, listed.topics_hash);
        assert!(!again.changed() && again.topics.is_empty());
    }
    for pattern in ["public/default/(?=a).*", &"a".repeat(51)] {
        let listed = list(&mut connection, Mode::Persistent, pattern, None);
        assert_eq!((listed.filtered(), listed.topics.len()), (false, 2));
        let refusal = watch(&mut connection, 1, pattern, None).unwrap_err();
        assert_eq!(refusal.error(), ServerError::NotAllowedError);
    }
}

#[test]
fn a_watcher_hears_of_each_matching_change_until_it_is_closed() {
    let broker = Broker::start();
    script(&broker, "204 PUT ~/a:old");
    let mut connection = broker.connect();
    let first = watch(&mut connection, 7, PATTERN, None).unwrap();
    assert_eq!(first.topic, [full_name("a:old")]);
    let again = watch(&mut connection, 7, PATTERN, Some(first.topics_hash)).unwrap();
    assert!(again.topic.is_empty());
    let both = ["a:p-partition-0", "a:p-partition-1"];
    for (change, added, removed) in [
        (
            "204 PUT ~/b\n204 PUT ^/a:\n204 PUT ~/a:+%2B%25",
            &["a: +%"][..],
            &[][..],
        ),
        ("204 PUT ~/a:p/partitions 1", &both[..1], &[]),
        (
            "200 GET ~/a:p/partitioned-stats\n204 POST ~/a:p/partitions 2",
            &both[1..],
            &[],
        ),
        ("204 DELETE ~/a:p/partitions", &[], &both),
        ("204 DELETE ~/a:old", &[], &["a:old"]),
    ] {
        script(&broker, change);
        let heard = update(&mut connection);
        let full = |names: &[&str]| Vec::from_iter(names.iter().map(|it| full_name(it)));
        assert_eq!(
            (heard.new_topics, heard.deleted_topics),
            (full(added), full(removed))
        );
        let listed = list(
            &mut connection,
            Mode::Persistent,
            PATTERN,
            Some(heard.topics_hash),
        );
        assert!(!listed.changed());
    }
    close(&mut connection, 7);
    watch(&mut connection, 8, PATTERN, None).unwrap();
    for topic in ["a:auto1", "a:auto2"] {
        broker.producer(topic);
        let heard = update(&mut connection);
        assert_eq!(
            (heard.watcher_id, heard.new_topics),
            (8, vec![full_name(topic)])
        );
    }
}

#[test]
fn a_connection_has_a_limited_number_of_watchers() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for id in 0..256 {
        watch(&mut connection, id, PATTERN, None).unwrap();
    }
    let refusal = watch(&mut connection, 256, PATTERN, None).unwrap_err();
    assert!(refusal.message.contains("at most 256"));
    close(&mut connection, 0);
    watch(&mut connection, 256, PATTERN, None).unwrap();
}
