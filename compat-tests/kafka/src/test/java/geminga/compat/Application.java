package geminga.compat;

import static geminga.compat.Broker.PATIENCE_SECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;

/** A Kafka application with a topic of its own. It uses Kafka's API and nothing of Pulsar's. */
@Timeout(400)
abstract class Application {
  static final String GROUP = "group";

  String topic;
  TopicPartition partition;
  Producer<String, String> producer;
  private final List<AutoCloseable> open = new ArrayList<>();

  @BeforeEach
  void start(TestInfo test) {
    topic = "persistent://public/default/kafka-" + Broker.uniqueName(test);
    partition = new TopicPartition(topic, 0);
    producer = producer(Map.of());
  }

  @AfterEach
  void stop() throws Exception {
    while (!open.isEmpty()) {
      close(open.get(0));
    }
  }

  void close(AutoCloseable client) throws Exception {
    open.remove(client);
    client.close();
  }

  Producer<String, String> producer(Map<String, String> settings) {
    var properties = new Properties();
    properties.put("bootstrap.servers", Broker.SERVICE_URL);
    properties.put("key.serializer", StringSerializer.class.getName());
    properties.put("value.serializer", StringSerializer.class.getName());
    properties.putAll(settings);
    var created = new KafkaProducer<String, String>(properties);
    open.add(created);
    return created;
  }

  Consumer<String, String> member() {
    return member(Map.of());
  }

  /** A subscribed member of the group, which commits only when told to. */
  Consumer<String, String> member(Map<String, String> settings) {
    var properties = new Properties();
    properties.put("bootstrap.servers", Broker.SERVICE_URL);
    properties.put("group.id", GROUP);
    properties.put("enable.auto.commit", "false");
    properties.put("max.poll.records", "1");
    properties.put("key.deserializer", StringDeserializer.class.getName());
    properties.put("value.deserializer", StringDeserializer.class.getName());
    properties.putAll(settings);
    var created = new KafkaConsumer<String, String>(properties);
    open.add(created);
    created.subscribe(List.of(topic));
    return created;
  }

  /** Waits for each record before the next, so that each has an offset of its own. */
  List<Long> send(List<String> values) throws Exception {
    var offsets = new ArrayList<Long>();
    for (String value : values) {
      offsets.add(producer.send(new ProducerRecord<>(topic, value)).get(PATIENCE_SECONDS, SECONDS).offset());
    }
    return offsets;
  }

  static List<ConsumerRecord<String, String>> poll(Consumer<String, String> member, int count) throws Exception {
    var records = new ArrayList<ConsumerRecord<String, String>>();
    Broker.eventually(
        count + " records",
        () -> {
          member.poll(Duration.ofMillis(100)).forEach(records::add);
          return records.size() >= count;
        });
    return records;
  }

  /** Asserts what comes next, and returns those records. */
  static List<ConsumerRecord<String, String>> expect(Consumer<String, String> member, List<String> wanted)
      throws Exception {
    var records = new ArrayList<ConsumerRecord<String, String>>();
    for (String value : wanted) {
      var next = poll(member, 1);
      assertEquals(List.of(value), values(next));
      records.addAll(next);
    }
    return records;
  }

  static List<String> values(List<ConsumerRecord<String, String>> records) {
    return records.stream().map(ConsumerRecord::value).toList();
  }

  static List<Long> offsets(List<ConsumerRecord<String, String>> records) {
    return records.stream().map(ConsumerRecord::offset).toList();
  }

  /** The wrapper's commits return before the broker has them. */
  void awaitBacklog(int entries) throws Exception {
    Broker.awaitBacklog(topic, GROUP, entries);
  }
}
