package geminga.compat;

import static geminga.compat.Broker.PATIENCE_SECONDS;
import static geminga.compat.Broker.SERVICE_URL;
import static geminga.compat.Broker.WEB_URL;
import static geminga.compat.Broker.becomes;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.admin.Topics;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.common.policies.data.SubscriptionStats;
import org.apache.pulsar.common.policies.data.TenantInfo;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;

/** What the tests share: each gets a tenant and a namespace that no other test uses. */
@Timeout(400)
abstract class Operator {
  static final String CLUSTER = "standalone";
  static final String SUBSCRIPTION = "sub";
  static final int BATCH_SIZE = 5;

  static PulsarAdmin admin;
  static PulsarClient client;
  static Namespaces namespaces;
  static Topics topics;

  private final List<AutoCloseable> opened = new ArrayList<>();
  String tenant;
  String namespace;
  String topic;

  /** The clients last as long as the JVM. */
  @BeforeAll
  static void connect() throws Exception {
    if (admin == null) {
      admin = PulsarAdmin.builder().serviceHttpUrl(WEB_URL).build();
      client = PulsarClient.builder().serviceUrl(SERVICE_URL).enableTransaction(true).build();
      namespaces = admin.namespaces();
      topics = admin.topics();
    }
  }

  @BeforeEach
  void open(TestInfo test) throws Exception {
    tenant = Broker.uniqueName(test);
    namespace = tenant + "/ns";
    topic = "persistent://" + namespace + "/topic";
    admin.tenants().createTenant(tenant, TenantInfo.builder().allowedClusters(Set.of(CLUSTER)).build());
    namespaces.createNamespace(namespace, 4);
  }

  @AfterEach
  void close() throws Exception {
    for (var each : opened) {
      each.close();
    }
  }

  <T extends AutoCloseable> T closeLater(T each) {
    opened.add(each);
    return each;
  }

  /** Sends each message as its own entry. */
  ProducerBuilder<byte[]> producer() {
    return client.newProducer().topic(topic).enableBatching(false);
  }

  /** Ends a batch only when it is full or flushed. */
  ProducerBuilder<byte[]> batchingProducer() {
    return producer().enableBatching(true).batchingMaxMessages(BATCH_SIZE).batchingMaxPublishDelay(1, HOURS);
  }

  ConsumerBuilder<byte[]> consumer() {
    return client
        .newConsumer()
        .topic(topic)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .acknowledgmentGroupTime(0, SECONDS);
  }

  void createSubscribed() throws Exception {
    topics.createNonPartitionedTopic(topic);
    topics.createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
  }

  String partition(int index) {
    return topic + "-partition-" + index;
  }

  SubscriptionStats subscription() throws Exception {
    return topics.getStats(topic, true).getSubscriptions().get(SUBSCRIPTION);
  }

  void awaitBacklog(long entries) throws Exception {
    becomes(entries, () -> subscription().getMsgBacklog());
  }

  /** Sends with a producer of its own, and returns the confirmed ids. */
  static List<MessageIdAdv> publish(ProducerBuilder<byte[]> builder, List<String> texts) throws Exception {
    try (var producer = builder.create()) {
      return publish(producer, texts);
    }
  }

  static List<MessageIdAdv> publish(Producer<byte[]> producer, List<String> texts) throws Exception {
    var receipts = texts.stream().map(text -> producer.sendAsync(text.getBytes(UTF_8))).toList();
    producer.flush();
    var ids = new ArrayList<MessageIdAdv>();
    for (var receipt : receipts) {
      ids.add((MessageIdAdv) receipt.get(PATIENCE_SECONDS, SECONDS));
    }
    return ids;
  }

  /** Asserts what comes next, and returns those messages. */
  static List<Message<byte[]>> expect(Consumer<byte[]> consumer, List<String> wanted) throws Exception {
    var messages = new ArrayList<Message<byte[]>>();
    for (String text : wanted) {
      var message = consumer.receive(PATIENCE_SECONDS, SECONDS);
      assertNotNull(message, "gave up waiting for " + text);
      assertEquals(text, text(message));
      messages.add(message);
    }
    return messages;
  }

  /** Asserts all that the subscription delivers, by a last message that must follow directly. */
  void expectBacklog(List<String> wanted) throws Exception {
    try (var consumer = consumer().subscribe()) {
      expect(consumer, wanted);
      publish(producer(), List.of("end"));
      expect(consumer, List.of("end"));
    }
  }

  static String text(Message<byte[]> message) {
    return new String(message.getData(), UTF_8);
  }

  static List<String> texts(List<Message<byte[]>> messages) {
    return messages.stream().map(Operator::text).toList();
  }

  /** The ledger and entry, as the stats write them. */
  static String position(MessageId id) {
    return ((MessageIdAdv) id).getLedgerId() + ":" + ((MessageIdAdv) id).getEntryId();
  }

  /** Returns a time in milliseconds after every earlier publish and before every later one. */
  static long tick() throws Exception {
    Thread.sleep(3);
    long now = System.currentTimeMillis();
    Thread.sleep(3);
    return now;
  }

  static void assertSince(long start, long time) {
    assertTrue(start <= time && time <= System.currentTimeMillis(), time + " is not from " + start + " to now");
  }

  static void refused(int status, Executable call) {
    var error = assertThrows(PulsarAdminException.class, call);
    assertEquals(status, error.getStatusCode(), error::getMessage);
    assertFalse(error.getHttpError() == null || error.getHttpError().isBlank(), "no reason was given");
  }
}
