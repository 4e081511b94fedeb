//! Bundles, and what is done to all the topics of one or of a namespace.

use super::*;

/// It has `clicks` and `events`.
const LOW: &str = "0x00000000_0x80000000";
/// It has `orders` and `bills`.
const HIGH: &str = "0x80000000_0xffffffff";

/// With a default namespace of two bundles.
fn halved() -> Broker {
    let broker = Broker::start();
    script(
        &broker,
        "204 DELETE ~ \n 204 PUT ~ {\"bundles\":{\"numBundles\":2}}",
    );
    broker
}

fn boundaries(broker: &Broker) -> Vec<String> {
    let bundles = read(broker, &format!("{NAMESPACE}/bundles"));
    assert_eq!(read(broker, NAMESPACE)["bundles"], bundles);
    serde_json::from_value(bundles["boundaries"].clone()).unwrap()
}

fn positions(broker: &Broker, bundle: &str, query: &str) -> Value {
    read(
        broker,
        &format!("{NAMESPACE}/{bundle}/topicHashPositions{query}"),
    )["topicHashPositions"]
        .take()
}

#[test]
fn topics_hash_into_bundles_as_in_pulsar() {
    let broker = halved();
    script(
        &broker,
        "
        204 PUT @/clicks
        204 PUT @/orders
        204 PUT @/parts/partitions 8
        204 PUT non-persistent/public/default/n
        412 GET ~/0x00000000_0x40000000/topicHashPositions
        412 GET ~/low/topicHashPositions
        ",
    );
    // The CRC32 of each full name.
    let query = "?topics=clicks&topics=persistent%253A%252F%252Fpublic%252Fdefault%252Forders";
    assert_eq!(
        positions(&broker, LOW, query),
        json!({ full_name("clicks"): 1_958_763_827_u32 })
    );
    assert_eq!(
        positions(&broker, HIGH, query),
        json!({ full_name("orders"): 2_973_088_220_u32 })
    );
    let partitions = [LOW, HIGH].map(|it| {
        positions(&broker, it, "?topics=parts")
            .as_object()
            .unwrap()
            .len()
    });
    assert_eq!(partitions[0] + partitions[1], 8);
    let listed = [LOW, HIGH].map(|it| {
        read(
            &broker,
            &format!("/admin/v2/non-persistent/public/default/{it}"),
        )
    });
    assert_eq!(
        json!(listed),
        json!([["non-persistent://public/default/n"], []])
    );
}

#[test]
fn a_bundle_splits_by_each_algorithm_for_good() {
    let setup = Setup::default().set("loadBalancerNamespaceBundleMaxMsgRate", 0);
    let mut broker = setup.start();
    script(
        &broker,
        "204 DELETE ~ \n 204 PUT ~ {\"bundles\":{\"numBundles\":1}}",
    );
    let by = |bundle: &str, algorithm: &str| {
        format!("PUT ~/{bundle}/split?splitAlgorithmName={algorithm}")
    };
    script(&broker, "204 PUT ~/0x00000000_0xffffffff/split");
    let (low, high) = ("0x00000000_0x7fffffff", "0x7fffffff_0xffffffff");
    for refused in [
        by("0x00000000_0xffffffff", "range_equally_divide"),
        by(low, "at_random"),
        by(low, "topic_count_equally_divide"),
        by(low, "flow_or_qps_equally_divide"),
        by(low, "specified_positions_divide [4000000000]"),
    ] {
        script(&broker, &format!("412 {refused}"));
    }
    script(
        &broker,
        &format!("204 {}", by(low, "specified_positions_divide [32,16]")),
    );
    let mut producers = ["orders", "bills"].map(|it| broker.producer(it));
    wait_until("their rates to show", || {
        producers.iter_mut().for_each(|it| _ = it.send("x"));
        let path =
            format!("{NAMESPACE}/{high}/split?splitAlgorithmName=flow_or_qps_equally_divide");
        broker.put(&path, "").status == 204
    });
    script(&broker, "204 PUT @/clicks \n 204 PUT @/events");
    script(
        &broker,
        &format!("204 {}", by("LARGEST", "topic_count_equally_divide")),
    );
    broker.crash_and_restart();
    let boundaries = boundaries(&broker);
    assert_eq!(boundaries[..3], ["0x00000000", "0x00000010", "0x00000020"]);
    let count = |ends: &[String]| {
        positions(&broker, &ends.join("_"), "")
            .as_object()
            .unwrap()
            .len()
    };
    assert_eq!(
        Vec::from_iter(boundaries.windows(2).map(count)),
        [0, 0, 1, 1, 1, 1]
    );
}

#[test]
fn unloading_or_deleting_a_bundle_closes_its_topics_and_keeps_them() {
    let broker = halved();
    let loaded = || ["clicks", "orders"].map(|it| broker.is_loaded(it));
    for topic in ["clicks", "orders"] {
        broker.create_subscription(topic, "s");
    }
    script(
        &broker,
        &format!("412 PUT ~/{LOW}/unload?destinationBroker=other:8080 \n 409 DELETE ~/{LOW}"),
    );
    assert_eq!(loaded(), [true, true]);
    script(&broker, &format!("204 PUT ~/{LOW}/unload"));
    assert_eq!(loaded(), [false, true]);
    script(&broker, &format!("204 DELETE ~/{HIGH}?force=true"));
    assert_eq!(loaded(), [false, false]);
    assert!(broker.has_topic("orders"));
}

#[test]
fn backlogs_and_subscriptions_go_by_bundle_or_by_namespace() {
    let mut broker = halved();
    let all = [
        ("clicks", "a"),
        ("clicks", "b"),
        ("orders", "a"),
        ("orders", "b"),
    ];
    all.iter()
        .for_each(|(topic, name)| broker.create_subscription(topic, name));
    for topic in ["clicks", "orders"] {
        broker.producer(topic).send("x");
    }
    script(
        &broker,
        "204 PUT @/parts/partitions 2 \n 204 PUT @/parts/subscription/b",
    );
    let backlogs = |broker: &Broker| {
        json!(all.map(|(topic, name)| {
            broker.stats(topic)["subscriptions"][name]["msgBacklog"].take()
        }))
    };
    for (route, left) in [
        (format!("{LOW}/clearBacklog/a"), json!([0, 1, 1, 1])),
        (format!("{LOW}/clearBacklog"), json!([0, 0, 1, 1])),
        ("clearBacklog/b".to_owned(), json!([0, 0, 1, 0])),
        ("clearBacklog".to_owned(), json!([0, 0, 0, 0])),
        (format!("{HIGH}/unsubscribe/a"), json!([0, 0, null, 0])),
    ] {
        script(&broker, &format!("204 PUT ~/unload \n 204 POST ~/{route}"));
        assert_eq!(backlogs(&broker), left, "{route}");
    }
    let mut consumer = broker.consumer(Subscribe::exclusive("orders", "b"));
    script(&broker, "412 POST ~/unsubscribe/b");
    assert_eq!(backlogs(&broker), json!([0, 0, null, 0]));
    consumer.close();
    script(&broker, "204 POST ~/unsubscribe/b");
    broker.crash_and_restart();
    assert_eq!(backlogs(&broker), json!([0, null, null, null]));
    assert_eq!(
        read(&broker, &format!("{TOPICS}/parts/subscriptions")),
        json!([])
    );
}
