//! The admin REST API, HTTP lookup and metrics of the real binary.

mod support;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use support::{Broker, Response, Setup, Subscribe, full_name};

const TOPICS: &str = "/admin/v2/persistent/public/default";
const EARLIEST: &str = r#"{"ledgerId":-1,"entryId":-1,"partitionIndex":-1}"#;

fn path(tail: &str) -> String {
    match tail.split_once('/') {
        Some(("", _)) => tail.to_owned(),
        Some(("~", topic)) => format!("{TOPICS}/{topic}"),
        _ => format!("/admin/v2/{tail}"),
    }
}

/// `request` is a method, a path under `/admin/v2` (`~` is the default namespace's topics) and
/// perhaps a body. A refusal must give a reason.
#[track_caller]
fn ask(broker: &Broker, status: u16, request: &str) -> Response {
    let mut parts = request.splitn(3, ' ');
    let (method, tail) = (parts.next().unwrap(), parts.next().unwrap());
    let response = broker.http(method, &path(tail), parts.next().unwrap_or(""));
    assert_eq!(response.status, status, "{request}: {}", response.body);
    assert!(status < 400 || response.json()["reason"].is_string());
    response
}

/// Each line is the expected status and a request.
#[track_caller]
fn script(broker: &Broker, lines: &str) {
    for line in lines.trim().lines() {
        let (status, request) = line.trim().split_once(' ').unwrap();
        ask(broker, status.parse().unwrap(), request);
    }
}

#[track_caller]
fn read(broker: &Broker, tail: &str) -> Value {
    broker.get(&path(tail)).expect(200).json()
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[test]
fn clusters_tenants_and_namespaces_follow_pulsars_codes() {
    let mut broker = Broker::start();
    assert_eq!(read(&broker, "tenants/"), json!(["public", "pulsar"]));
    script(
        &broker,
        r#"
        400 PUT clusters/west
        400 PUT clusters/west {"serviceUrl":"west:8080"}
        204 PUT clusters/west {"serviceUrl":"http://a:80,b:80","serviceUrlTls":""}
        409 PUT clusters/west {}
        404 POST clusters/east {}
        204 POST clusters/west {"brokerServiceUrl":"pulsar://west:6650"}
        412 DELETE clusters/standalone
        412 PUT tenants/acme
        412 PUT tenants/acme {"allowedClusters":["east"]}
        412 PUT tenants/a%20b {"allowedClusters":["west"]}
        204 PUT tenants/acme {"allowedClusters":["west"],"adminRoles":null}
        409 PUT tenants/acme {"allowedClusters":["west"]}
        412 PUT namespaces/acme/n
        204 POST tenants/acme {"allowedClusters":["standalone"],"adminRoles":["r"]}
        404 PUT namespaces/none/n
        204 PUT namespaces/acme/n {"bundles":{"numBundles":2},"properties":{"k":"v"}}
        409 PUT namespaces/acme/n
        409 POST tenants/acme {"allowedClusters":["west"]}
        204 PUT persistent/acme/n/t
        409 DELETE namespaces/acme/n
        405 DELETE namespaces/acme/n?force=true
        409 DELETE tenants/acme
        405 DELETE tenants/acme?force=true
        "#,
    );
    broker.crash_and_restart();
    let west = json!({"brokerServiceUrl": "pulsar://west:6650"});
    assert_eq!(read(&broker, "clusters/west"), west);
    assert_eq!(read(&broker, "tenants/acme")["adminRoles"], json!(["r"]));
    assert_eq!(read(&broker, "namespaces/acme"), json!(["acme/n"]));
    let policies = read(&broker, "namespaces/acme/n");
    let boundaries = json!(["0x00000000", "0x80000000", "0xffffffff"]);
    assert_eq!(policies["bundles"]["boundaries"], boundaries);
    assert_eq!(policies["properties"]["k"], "v");
    script(
        &broker,
        "
        204 DELETE persistent/acme/n/t
        204 DELETE namespaces/acme/n
        404 GET namespaces/acme/n/topics
        204 DELETE tenants/acme
        404 GET namespaces/acme
        204 DELETE clusters/west
        404 GET clusters/west
        ",
    );
}

#[test]
fn topics_keep_their_kind_and_are_listed() {
    let broker = Broker::start();
    script(
        &broker,
        r#"
        204 PUT ~/plain null
        204 PUT ~/java/partitions 2
        204 PUT ~/go/partitions {"partitions":1,"properties":{"k":"v"}}
        409 PUT ~/java
        409 PUT ~/java-partition-1
        412 PUT ~/java-partition-2
        409 PUT ~/plain/partitions 2
        406 PUT ~/t/partitions 0
        406 PUT ~/t/partitions 10001
        400 PUT ~/t/partitions
        404 PUT persistent/public/none/t
        404 GET ~/t/partitions
        200 GET ~/t/partitions?checkAllowAutoCreation=true
        404 GET ~/t/stats
        404 GET ~/java/stats
        404 GET ~/plain/partitioned-stats
        409 DELETE ~/java
        409 DELETE ~/java-partition-0/partitions
        409 DELETE ~/plain/partitions
        404 DELETE ~/t
        "#,
    );
    let all = [
        "go-partition-0",
        "java-partition-0",
        "java-partition-1",
        "plain",
    ];
    let all = json!(all.map(full_name));
    assert_eq!(read(&broker, TOPICS), all);
    assert_eq!(read(&broker, "namespaces/public/default/topics"), all);
    let partitioned = json!(["go", "java"].map(full_name));
    assert_eq!(read(&broker, "~/partitioned"), partitioned);
    assert_eq!(read(&broker, "~/go/partitions")["properties"]["k"], "v");
    assert_eq!(read(&broker, "~/java/partitions")["partitions"], 2);
    assert_eq!(read(&broker, "~/plain/partitions")["partitions"], 0);
    for empty in [
        "non-persistent/public/default",
        "non-persistent/public/default/partitioned",
        "namespaces/public/default/topics?mode=NON_PERSISTENT",
    ] {
        assert_eq!(read(&broker, empty), json!([]));
    }
}

#[test]
fn a_refused_deletion_deletes_nothing_and_force_overrules_it() {
    let broker = Broker::start();
    ask(&broker, 204, "PUT ~/t/partitions 3");
    ask(&broker, 204, "PUT ~/t/subscription/s");
    broker.producer("t-partition-0").send_many(5);
    let _consumer = broker.consumer(Subscribe::shared("t-partition-2", "s"));
    ask(&broker, 412, "DELETE ~/t/subscription/s");
    ask(&broker, 412, "DELETE ~/t/partitions");
    assert_eq!(broker.backlog("t-partition-0", "s"), 5);
    assert_eq!(broker.backlog("t-partition-1", "s"), 0);

    ask(&broker, 204, "DELETE ~/t/subscription/s?force=true");
    assert_eq!(read(&broker, "~/t/subscriptions"), json!([]));
    ask(&broker, 404, "DELETE ~/t/subscription/s");
    let _producer = broker.producer("t-partition-1");
    ask(&broker, 204, "DELETE ~/t/partitions?force=true");
    assert_eq!(read(&broker, TOPICS), json!([]));
    ask(&broker, 204, "PUT ~/t/partitions 1");
    assert!(broker.read_all("t-partition-0").is_empty());
}

#[test]
fn a_subscription_starts_at_the_position_in_its_body() {
    let broker = Broker::start();
    ask(&broker, 204, "PUT ~/t/subscription/first");
    let id = broker.producer("t").send_many(5)[3];
    let at = |excluded| json!({"ledgerId": id.ledger, "entryId": id.entry, "excluded": excluded});
    let latest = json!({"ledgerId": i64::MAX, "entryId": i64::MAX, "properties": {"k": "v"}});
    for (name, body, backlog) in [
        ("earliest", EARLIEST.to_owned(), 5),
        ("at", at(false).to_string(), 2),
        ("after", at(true).to_string(), 1),
        ("latest", latest.to_string(), 0),
        ("unsaid", String::new(), 0),
    ] {
        ask(&broker, 204, &format!("PUT ~/t/subscription/{name} {body}"));
        assert_eq!(broker.backlog("t", name), backlog, "{name}");
    }
    let latest = &broker.stats("t")["subscriptions"]["latest"];
    assert_eq!(latest["subscriptionProperties"]["k"], "v");
    ask(&broker, 409, "PUT ~/t/subscription/at");
    ask(&broker, 400, r#"PUT ~/t/subscription/s {"entryId":1}"#);
}

#[test]
fn partitioned_stats_add_up_and_show_each_client_once() {
    let broker = Broker::start();
    ask(&broker, 204, "PUT ~/t/partitions 2");
    let _clients = [("t-partition-0", 3), ("t-partition-1", 4)].map(|(topic, count)| {
        let mut consumer = broker.consumer(Subscribe::shared(topic, "s").named("c"));
        let mut producer = broker.producer(topic);
        producer.send_many(count);
        consumer.flow(2);
        consumer.receive_many(2);
        (consumer, producer)
    });
    let stats = read(&broker, "~/t/partitioned-stats");
    assert_eq!(stats["metadata"]["partitions"], 2);
    assert_eq!(stats["msgInCounter"], 7);
    assert_eq!(
        stats["partitions"][full_name("t-partition-1")]["msgInCounter"],
        4
    );
    assert_eq!(stats["publishers"].as_array().unwrap().len(), 2);
    let subscription = &stats["subscriptions"]["s"];
    assert_eq!(subscription["type"], "Shared");
    assert_eq!(subscription["msgBacklog"], 7);
    assert_eq!(subscription["consumers"].as_array().unwrap().len(), 1);
    assert_eq!(subscription["consumers"][0]["unackedMessages"], 4);

    let brief = read(
        &broker,
        "~/t/partitioned-stats?perPartition=false&excludeConsumers=true",
    );
    assert_eq!(brief["partitions"], json!({}));
    assert_eq!(brief["subscriptions"]["s"]["consumers"], json!([]));
}

#[test]
fn an_awkward_name_is_refused_or_works_everywhere() {
    let mut broker = Broker::start();
    for refused in ["a%2Fb", "%2E%2E", "a%0Ab", "+"] {
        ask(&broker, 412, &format!("PUT ~/{refused}"));
    }
    ask(&broker, 400, "PUT ~/%ff");
    let names = ["a:b", "a b", "a+b", "100%", "%41", "é\"\\", "partitioned"];
    let urls = |name: &str| {
        let topic = format!("~/{}", encode(name));
        let subscription = encode(&encode(&format!("x/{name}")));
        (format!("{topic}/subscription/{subscription}"), topic)
    };
    for name in names {
        let (subscription, topic) = urls(name);
        ask(&broker, 204, &format!("PUT {topic}"));
        ask(&broker, 204, &format!("PUT {subscription}"));
        broker.producer(&full_name(name)).send_many(1);
    }
    broker.restart();
    for name in names {
        let listed = read(&broker, TOPICS);
        assert!(listed.as_array().unwrap().contains(&full_name(name).into()));
        assert_eq!(broker.backlog(&encode(name), &format!("x/{name}")), 1);
        let (subscription, topic) = urls(name);
        ask(&broker, 204, &format!("DELETE {subscription}"));
        ask(&broker, 204, &format!("DELETE {topic}"));
        ask(&broker, 204, &format!("PUT {topic}/partitions 1"));
        assert_eq!(read(&broker, "~/partitioned"), json!([full_name(name)]));
        ask(&broker, 204, &format!("DELETE {topic}/partitions"));
    }
    assert_eq!(read(&broker, TOPICS), json!([]));
}

#[test]
fn clients_on_an_http_url_find_the_broker() {
    let broker = Setup::default()
        .set("allowAutoTopicCreationType", "partitioned")
        .set("defaultNumPartitions", 3)
        .start();
    let found = read(&broker, "/lookup/v2/topic/persistent/public/default/t");
    let url = format!("pulsar://localhost:{}", broker.address.port());
    assert_eq!(
        (&found["brokerUrl"], &found["brokerUrlTls"]),
        (&json!(url), &json!(""))
    );
    let created = read(&broker, "~/t/partitions?checkAllowAutoCreation=true");
    assert_eq!(created["partitions"], 3);
    let id = json!([format!("localhost:{}", broker.web.port())]);
    assert_eq!(read(&broker, "brokers/standalone"), id);
    assert_eq!(ask(&broker, 200, "GET brokers/health").body, "ok");
    assert_eq!(ask(&broker, 200, "GET brokers/ready").body, "ok");
    let version = ask(&broker, 200, "GET brokers/version").body;
    assert_eq!(version, env!("CARGO_PKG_VERSION"));
    ask(
        &broker,
        404,
        "GET /lookup/v2/topic/persistent/public/none/t",
    );
    ask(&broker, 404, "GET schemas/public/default/t/schema");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let broker = Broker::start();
    for (named, request) in [
        ("shadow", "GET ~/t/shadowTopics"),
        ("shadow", r#"PUT ~/t {"PULSAR.SHADOW_SOURCE":"s"}"#),
    ] {
        assert!(ask(&broker, 501, request).body.contains(named), "{request}");
    }
    assert_eq!(read(&broker, TOPICS), json!([]));
    ask(&broker, 404, "GET /nothing");
    ask(&broker, 405, "PATCH ~/t/partitions 3");
    // What is read can be sent back, as tools that copy a namespace do.
    let defaults = read(&broker, "namespaces/public/default");
    ask(&broker, 204, &format!("PUT namespaces/public/n {defaults}"));
}

#[test]
fn bad_requests_are_told_what_is_wrong() {
    let broker = Broker::start();
    let cut = ask(&broker, 400, r#"PUT tenants/t {"adminRoles":["#);
    assert!(cut.body.contains("line 1 column 15"), "{}", cut.body);
    ask(&broker, 400, r#"PUT tenants/t {"adminRoles":7}"#);
    ask(
        &broker,
        400,
        &format!("PUT clusters/c {{\"a\":{}", "[".repeat(9999)),
    );
    ask(&broker, 400, "DELETE ~/t?force=yes");
    ask(
        &broker,
        412,
        r#"PUT namespaces/public/n {"bundles":{"numBundles":4000000000}}"#,
    );
    let over = "x".repeat(256 * 1024 + 1);
    ask(&broker, 413, &format!("PUT tenants/t {over}"));
}

#[test]
fn metrics_escape_names_and_vanish_with_their_topic() {
    let broker = Broker::start();
    let topic = full_name(r#"a"b\c"#);
    broker.create_subscription(&topic, r#"s"}"#);
    let mut producer = broker.producer(&topic);
    producer.send_many(3);
    let labels = r#"cluster="standalone",namespace="public/default",topic="persistent://public/default/a\"b\\c""#;
    let page = broker.get("/metrics/").expect(200).body;
    for line in [
        format!("pulsar_in_messages_total{{{labels}}} 3"),
        format!("pulsar_producers_count{{{labels}}} 1"),
        format!(r#"pulsar_subscription_back_log{{{labels},subscription="s\"}}"}} 3"#),
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line} in {page}");
    }
    ask(&broker, 204, "DELETE ~/a%22b%5Cc?force=true");
    assert!(!broker.get("/metrics").expect(200).body.contains(",topic="));
}
