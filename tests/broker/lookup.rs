//! Finding topics, creating them on first use, and refusing what is not supported.

use crate::support::{
    proto::{
        command_lookup_topic_response as lookup,
        command_partitioned_topic_metadata_response as partitions, *,
    },
    *,
};

fn partitions_of(broker: &Broker, topic: &str, create: bool) -> Result<u32, ServerError> {
    let ask = |request_id| CommandPartitionedTopicMetadata {
        topic: full_name(topic),
        request_id,
        metadata_auto_creation_enabled: Some(create),
        ..Default::default()
    };
    let answer = broker
        .connect()
        .request(ask)
        .unwrap()
        .partition_metadata_response
        .unwrap();
    // Java reads a missing `response` as failure, and Go a present `error`.
    let expected = match answer.error {
        Some(_) => partitions::LookupType::Failed,
        None => partitions::LookupType::Success,
    };
    assert_eq!(answer.response, Some(expected as i32));
    match answer.error {
        Some(_) => Err(answer.error()),
        None => Ok(answer.partitions.unwrap()),
    }
}

#[test]
fn both_kinds_of_lookup_give_the_advertised_address_and_the_actual_port() {
    let broker = Setup::default()
        .set("advertisedAddress", "broker.invalid")
        .start();
    let url = format!("pulsar://broker.invalid:{}", broker.address.port());
    let mut connection = broker.connect();
    let mut look_up = |topic: &str| {
        let ask = |request_id| CommandLookupTopic {
            topic: topic.into(),
            request_id,
            ..Default::default()
        };
        connection
            .request(ask)
            .unwrap()
            .lookup_topic_response
            .unwrap()
    };
    let found = look_up("persistent://public/default/t");
    assert_eq!(found.response, Some(lookup::LookupType::Connect as i32));
    assert_eq!(
        (found.broker_service_url(), found.error),
        (url.as_str(), None)
    );
    let failed = look_up("persistent://too-short");
    assert_eq!(failed.response(), lookup::LookupType::Failed);
    assert_eq!(failed.error(), ServerError::InvalidTopicName);

    let found = broker
        .get("/lookup/v2/topic/persistent/public/default/t")
        .expect(200);
    assert_eq!(found.json()["brokerUrl"], url);
}

#[test]
fn a_topic_is_created_on_first_use_unless_the_client_declines() {
    let broker = Broker::start();
    assert_eq!(
        partitions_of(&broker, "t", false),
        Err(ServerError::TopicNotFound)
    );
    let declining = Subscribe::shared("t", "s").with(|s| s.force_topic_creation = Some(false));
    let refusal = broker.try_consumer(declining.clone()).err().unwrap();
    assert_eq!(refusal.code, ServerError::TopicNotFound);
    assert_eq!(partitions_of(&broker, "t", true), Ok(0));
    broker.producer("t");
    assert_eq!(partitions_of(&broker, "t", false), Ok(0));
    broker.consumer(declining);
    let homeless = partitions_of(&broker, "persistent://public/missing/t", true);
    assert_eq!(homeless, Err(ServerError::TopicNotFound));
}

#[test]
fn topics_may_be_created_partitioned() {
    let mut broker = Setup::default()
        .set("allowAutoTopicCreationType", "partitioned")
        .set("defaultNumPartitions", 3)
        .start();
    assert_eq!(partitions_of(&broker, "t", true), Ok(3));
    broker.crash_and_restart();
    assert_eq!(partitions_of(&broker, "t", false), Ok(3));
    broker.producer("t-partition-2").send("x");
    assert!(
        broker
            .try_producer(Producer::command("t-partition-3"))
            .is_err()
    );
    let mut consumer = broker.consumer(Subscribe::exclusive("t-partition-2", "s"));
    assert_eq!(consumer.last_message_id().last_message_id.partition(), 2);
}

#[test]
fn automatic_creation_can_be_turned_off() {
    let broker = Setup::default()
        .set("allowAutoTopicCreation", false)
        .set("allowAutoSubscriptionCreation", false)
        .start();
    assert_eq!(
        partitions_of(&broker, "t", true),
        Err(ServerError::TopicNotFound)
    );
    let refusal = broker.try_producer(Producer::command("t")).err().unwrap();
    assert_eq!(refusal.code, ServerError::TopicNotFound);
    broker
        .put("/admin/v2/persistent/public/default/t", "")
        .expect(204);
    broker.producer("t").send("x");
    let refusal = broker
        .try_consumer(Subscribe::shared("t", "s"))
        .err()
        .unwrap();
    assert_eq!(refusal.code, ServerError::SubscriptionNotFound);
    assert_eq!(broker.read_all("t").len(), 1);
}
