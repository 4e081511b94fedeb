//! Topics and namespaces whose parts are on several brokers.

use std::thread;

use serde_json::json;

use crate::{
    rig::Cluster,
    support::{Subscribe, wait_until},
};

const TOPIC: &str = "/admin/v2/persistent/public/default/p";

fn partition(index: usize) -> String {
    format!("p-partition-{index}")
}

#[test]
fn any_broker_changes_a_partitioned_topic_as_a_whole() {
    let cluster = Cluster::new().start(3);
    let [a, b, c] = &cluster.nodes[..] else {
        unreachable!()
    };
    a.put(&format!("{TOPIC}/partitions"), "8").expect(204);
    b.put(&format!("{TOPIC}/subscription/s"), "").expect(204);
    c.post(&format!("{TOPIC}/partitions"), "12").expect(204);
    let messages = json!({ "messages": Vec::from_iter((0..24).map(|it| json!({ "payload": it.to_string() }))) });
    let sent = cluster
        .http(
            1,
            "POST",
            "/topics/persistent/public/default/p",
            &messages.to_string(),
        )
        .json();
    assert!(
        sent["messagePublishResults"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["errorCode"] == 0),
        "{sent}"
    );
    let backlog = || {
        b.get(&format!("{TOPIC}/partitioned-stats")).json()["subscriptions"]["s"]["msgBacklog"]
            .clone()
    };
    assert_eq!(backlog(), 24);
    let stats = a.get(&format!("{TOPIC}/partitioned-stats")).json();
    for index in 0..12 {
        let owner = &stats["partitions"]
            [format!("persistent://public/default/{}", partition(index))]["ownerBroker"];
        assert_eq!(
            *owner,
            cluster.broker_id(cluster.owner_index(&partition(index)))
        );
    }
    assert_eq!(
        c.get(&format!("{TOPIC}/partitioned-internalStats")).json()["partitions"]
            .as_object()
            .unwrap()
            .len(),
        12
    );
    assert_eq!(
        c.get(&format!("{TOPIC}/backlog")).json()["messageBacklog"],
        24
    );
    a.post(&format!("{TOPIC}/subscription/s/skip_all"), "")
        .expect(204);
    assert_eq!(backlog(), 0);

    let owner = cluster.owner_index(&partition(5));
    let (mut consumer, other) = (
        cluster.nodes[owner].consumer(Subscribe::shared(&partition(5), "s")),
        &cluster.nodes[(owner + 1) % 3],
    );
    other.delete(&format!("{TOPIC}/subscription/s")).expect(412);
    other.delete(&format!("{TOPIC}/partitions")).expect(412);
    other
        .delete(&format!("{TOPIC}/partitions?force=true"))
        .expect(204);
    consumer
        .connection
        .take(crate::support::proto::base_command::Type::CloseConsumer);
    for node in &cluster.nodes {
        assert_eq!(
            node.get("/admin/v2/persistent/public/default").json(),
            json!([])
        );
    }
}

#[test]
fn of_brokers_that_race_for_a_name_one_wins() {
    let cluster = Cluster::new().start(3);
    for round in 0..10 {
        let path = format!("{TOPIC}{round}");
        let requests = [
            (path.clone(), ""),
            (format!("{path}/partitions"), "2"),
            (format!("{path}/partitions"), "3"),
        ];
        let mut statuses = thread::scope(|scope| {
            let asks = cluster
                .nodes
                .iter()
                .zip(&requests)
                .map(|(node, (path, body))| scope.spawn(move || node.put(path, body).status));
            Vec::from_iter(
                Vec::from_iter(asks)
                    .into_iter()
                    .map(|it| it.join().unwrap()),
            )
        });
        statuses.sort();
        assert_eq!(statuses, [204, 409, 409]);
    }
}

#[test]
fn a_namespace_is_deleted_only_if_no_broker_has_got_a_topic_in() {
    let cluster = Cluster::new()
        .set("forceDeleteNamespaceAllowed", true)
        .start(2);
    let (namespace, topic) = (
        "/admin/v2/namespaces/public/n",
        "/admin/v2/persistent/public/n/t",
    );
    for _ in 0..15 {
        cluster.nodes[0].put(namespace, "").expect(204);
        let (deleted, created) = thread::scope(|scope| {
            let deleted = scope.spawn(|| cluster.nodes[0].delete(namespace).status);
            let created = cluster.nodes[1].put(topic, "").status;
            (deleted.join().unwrap(), created)
        });
        assert!(
            matches!((deleted, created), (204, 404) | (409, 204)),
            "{deleted} {created}"
        );
        if created == 204 {
            cluster.nodes[0]
                .put(&format!("{topic}2/partitions"), "4")
                .expect(204);
            cluster.nodes[0]
                .put(&format!("{topic}2/subscription/s"), "")
                .expect(204);
            cluster.nodes[1]
                .delete(&format!("{namespace}?force=true"))
                .expect(204);
        }
        cluster.nodes[0].get(namespace).expect(404);
    }
}

#[test]
fn policies_reach_topics_that_no_client_has_looked_up() {
    let cluster = Cluster::new()
        .set("brokerDeleteInactiveTopicsFrequencySeconds", 1)
        .start(2);
    cluster.move_topic("idle", 1);
    cluster.nodes[0]
        .put("/admin/v2/persistent/public/default/idle", "")
        .expect(204);
    wait_until("the inactive topic to go", || {
        cluster.nodes[0]
            .get("/admin/v2/persistent/public/default")
            .json()
            == json!([])
    });
}

#[test]
fn a_non_persistent_topic_is_known_to_every_broker_while_it_lasts() {
    let (cluster, topic) = (Cluster::new().start(2), "non-persistent://public/default/n");
    cluster.move_topic(topic, 0);
    let _producer = cluster.nodes[0].producer(topic);
    let list = || {
        cluster.nodes[1]
            .get("/admin/v2/non-persistent/public/default")
            .json()
    };
    assert_eq!(list(), json!([topic]));
    cluster.nodes[1]
        .put("/admin/v2/non-persistent/public/default/n/partitions", "2")
        .expect(409);
    cluster.nodes[1]
        .delete("/admin/v2/non-persistent/public/default/n?force=true")
        .expect(204);
    assert_eq!(list(), json!([]));
}

#[test]
fn a_pattern_watcher_hears_of_topics_on_another_broker() {
    use crate::support::proto::{BaseCommand, CommandWatchTopicList, base_command::Type};

    let cluster = Cluster::new().start(2);
    cluster.move_topic("watched", 1);
    let mut connection = cluster.nodes[0].connect();
    connection.send(BaseCommand {
        r#type: Type::WatchTopicList.into(),
        watch_topic_list: Some(CommandWatchTopicList {
            namespace: "public/default".into(),
            topics_pattern: "persistent://public/default/watch.*".into(),
            ..Default::default()
        }),
        ..Default::default()
    });
    connection.take(Type::WatchTopicListSuccess);
    let mut update = |method| {
        cluster
            .ask(method, "/admin/v2/persistent/public/default/watched", "")
            .expect(204);
        connection
            .take(Type::WatchTopicUpdate)
            .command
            .watch_topic_update
            .unwrap()
    };
    let name = ["persistent://public/default/watched"];
    assert_eq!(update("PUT").new_topics, name);
    assert_eq!(update("DELETE").deleted_topics, name);
}
