//! `/admin/v2/broker-stats`.

use serde_json::{Value, json};

use crate::{series::traffic, support::*};

fn get(broker: &Broker, end: &str) -> Response {
    broker.get(&format!("/admin/v2/broker-stats/{end}"))
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().unwrap().iter()
}

#[test]
fn topics_are_nested_by_namespace_bundle_and_domain() {
    let broker = Broker::start();
    assert_eq!(get(&broker, "topics").json(), json!({}));
    let _clients = traffic(&broker);
    let more =
        (0..20).map(|id| format!("{}persistent://public/default/\"{id}", ["", "non-"][id % 2]));
    let lone = "non-persistent://public/lone/t".to_owned();
    broker
        .put("/admin/v2/namespaces/public/lone", "")
        .expect(204);
    let _more = Vec::from_iter(more.chain([lone]).map(|topic| broker.producer(&topic)));

    let (all, mut seen) = (get(&broker, "topics").expect(200).json(), 0);
    for (namespace, bundles) in members(&all) {
        for (bundle, domains) in members(bundles) {
            assert!(domains["persistent"].is_object(), "{domains}");
            for (domain, topics) in members(domains) {
                for (topic, stats) in members(topics) {
                    let local = topic.strip_prefix(&format!("{domain}://{namespace}/"));
                    let local = local.expect(topic).replace('"', "%22");
                    let path = format!("/lookup/v2/topic/{domain}/{namespace}/{local}/bundle");
                    assert_eq!(broker.get(&path).body.trim_matches('"'), bundle);
                    assert_eq!(stats["publishers"].as_array().unwrap().len(), 1);
                    if local == "a" {
                        assert_eq!([&stats["msgInCount"], &stats["producerCount"]], [6, 1]);
                        assert_eq!(stats["pendingAddEntriesCount"], 0);
                        let idle = &stats["subscriptions"]["idle"];
                        assert_eq!(idle["msgBacklog"], 5);
                        assert_eq!(idle["numberOfEntriesSinceFirstNotAckedMessage"], 1);
                        assert_eq!(idle["totalNonContiguousDeletedMessagesRange"], 0);
                    }
                    seen += 1;
                }
            }
        }
    }
    assert_eq!(seen, 24);
}

#[test]
fn publishers_may_be_left_out() {
    let broker = Setup::default().set("exposePublisherStats", false).start();
    let _producer = broker.producer("t");
    let all = get(&broker, "topics").json();
    let (_, bundle) = members(&all["public/default"]).next().unwrap();
    let stats = &bundle["persistent"][full_name("t")];
    assert_eq!(
        [&stats["publishers"], &stats["producerCount"]],
        [&json!([]), &json!(1)]
    );
}

#[test]
fn metrics_and_the_load_report_have_the_brokers_figures() {
    let broker = Broker::start();
    let _clients = traffic(&broker);
    let groups = get(&broker, "metrics").expect(200).json();
    let group = |key: &str, value: &str| {
        let mut groups = groups.as_array().unwrap().iter();
        &groups
            .find(|it| it["dimensions"][key] == value)
            .expect(value)["metrics"]
    };
    let default = group("namespace", "public/default");
    assert_eq!(default["brk_msg_backlog"], 9.0);
    assert_eq!(default["brk_no_of_producers"], 2.0);
    assert!(default["brk_in_rate"].as_f64().unwrap() > 0.0);
    let ledgers = group("namespace", "public/default/persistent");
    assert!(ledgers["brk_ml_EntrySizeBuckets_2048.0_4096.0"].as_f64() > Some(0.0));
    let connections = group("metric", "broker_connection");
    assert_eq!(connections["brk_connection_create_success_count"], 5.0);

    let report = get(&broker, "load-report").expect(200).json();
    let counts = ["numTopics", "numProducers", "numConsumers"].map(|key| &report[key]);
    assert_eq!(counts, [3, 3, 1]);
    let url = format!("pulsar://localhost:{}", broker.address.port());
    assert_eq!(report["pulsarServiceUrl"], url);
    let topics = members(&report["lastStats"]).map(|(_, it)| it["topics"].as_u64().unwrap());
    assert_eq!(topics.sum::<u64>(), 3);
    let bundles = Vec::from_iter(members(&report["lastStats"]).map(|(name, _)| name));
    assert_eq!(report["bundles"], json!(bundles));
    assert!(report["msgRateIn"].as_f64().unwrap() > 0.0);
    if cfg!(target_os = "linux") {
        let memory = ["usage", "limit"].map(|key| report["memory"][key].as_f64().unwrap());
        assert!(1.0 < memory[0] && memory[0] < memory[1], "{memory:?}");
    }
}

#[test]
fn ledger_operations_are_counted_while_they_are_under_way() {
    let broker = Setup::default().entries_per_ledger(1).start();
    let mut producer = broker.producer("t");
    let pending = |key| {
        let all = get(&broker, "bookieops").expect(200).json();
        all["public/default"][full_name("t")][key].as_u64().unwrap()
    };
    assert_eq!(pending("dataLedgerCreateOp"), 0);
    wait_until("a ledger to be caught being created", || {
        (0..5).for_each(|_| producer.try_post("x").unwrap());
        let caught = (0..5).any(|_| pending("dataLedgerCreateOp") == 1);
        (0..5).for_each(|_| drop(producer.try_outcome().unwrap().unwrap()));
        caught
    });
    assert_eq!(pending("dataLedgerCreateOp"), 0);
}

#[test]
fn this_broker_is_available_and_it_has_no_jvm() {
    let broker = Broker::start();
    let ranks = get(&broker, "broker-resource-availability/public/default").json();
    let (rank, brokers) = members(&ranks).next().unwrap();
    assert!(rank.parse::<u64>().unwrap() <= 200);
    let id = format!("localhost:{}", broker.web.port());
    assert_eq!(brokers[0]["resourceId"], id);
    get(&broker, "broker-resource-availability/public/missing").expect(404);
    for end in ["mbeans", "allocator-stats/default"] {
        assert!(get(&broker, end).expect(501).body.contains("JVM"));
    }
}
