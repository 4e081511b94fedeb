package geminga.compat;

import static geminga.compat.Broker.becomes;
import static geminga.compat.Broker.numbered;
import static java.util.concurrent.TimeUnit.HOURS;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.admin.GetStatsOptions;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.KeySharedPolicy;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The stats are compared with what the clients did. */
class StatsTest extends Operator {
  private static final int SIZE = 1000;

  private static List<String> large(int count) {
    return numbered(0, count).stream().map(text -> String.format("%" + SIZE + "s", text)).toList();
  }

  /** Each entry has a little metadata. */
  private static void assertSizeOf(int messages, long bytes) {
    assertTrue(messages * SIZE < bytes && bytes < messages * (SIZE + 150), bytes + " bytes for " + messages);
  }

  private static long time(String text) {
    return OffsetDateTime.parse(text).toInstant().toEpochMilli();
  }

  @Test
  void countersAndClients() throws Exception {
    long start = tick();
    createSubscribed();
    assertEquals(0, topics.getStats(topic).getLastPublishTimeStamp());
    var producer = closeLater(batchingProducer().producerName("writer").property("app", "w").create());
    publish(producer, large(20));
    var shared = consumer().subscriptionType(SubscriptionType.Shared).receiverQueueSize(100);
    var consumer = closeLater(shared.consumerName("reader").property("app", "r").subscribe());
    for (var message : expect(consumer, large(20)).subList(0, 5)) {
      consumer.acknowledge(message);
    }
    awaitBacklog(3);
    becomes(15L, () -> subscription().getUnackedMessages());

    var stats = topics.getStats(topic, true, true, true);
    var subscription = stats.getSubscriptions().get(SUBSCRIPTION);
    var writer = stats.getPublishers().get(0);
    var reader = subscription.getConsumers().get(0);
    assertAll(
        () -> assertEquals(20, stats.getMsgInCounter()),
        () -> assertEquals(20, stats.getMsgOutCounter()),
        () -> assertSizeOf(20, stats.getBytesInCounter()),
        () -> assertSizeOf(20, stats.getBytesOutCounter()),
        () -> assertSizeOf(20, stats.getStorageSize()),
        () -> assertSizeOf(15, stats.getBacklogSize()),
        () -> assertSince(start, stats.getTopicCreationTimeStamp()),
        () -> assertSince(start, stats.getLastPublishTimeStamp()),
        () -> assertSince(start, stats.getEarliestMsgPublishTimeInBacklogs()),
        () -> assertEquals("Disabled", stats.getDeduplicationStatus()),
        () -> assertTrue(admin.brokers().getActiveBrokers().contains(stats.getOwnerBroker())),
        () -> assertEquals("writer", writer.getProducerName()),
        () -> assertEquals(ProducerAccessMode.Shared, writer.getAccessMode()),
        () -> assertEquals(Map.of("app", "w"), writer.getMetadata()),
        () -> assertTrue(writer.getAddress().startsWith("/127.0.0.1:"), writer.getAddress()),
        () -> assertEquals("Pulsar-Java-v4.2.4", writer.getClientVersion()),
        () -> assertSince(start, time(writer.getConnectedSince())),
        () -> assertEquals("Shared", subscription.getType()),
        () -> assertTrue(subscription.isDurable()),
        () -> assertEquals(20, subscription.getMsgOutCounter()),
        () -> assertSizeOf(15, subscription.getBacklogSize()),
        () -> assertSince(start, subscription.getEarliestMsgPublishTimeInBacklog()),
        () -> assertSince(start, subscription.getLastAckedTimestamp()),
        () -> assertSince(start, subscription.getLastConsumedTimestamp()),
        () -> assertSince(start, subscription.getLastConsumedFlowTimestamp()),
        () -> assertSince(start, subscription.getLastMarkDeleteAdvancedTimestamp()),
        () -> assertEquals("reader", reader.getConsumerName()),
        () -> assertEquals(Map.of("app", "r"), reader.getMetadata()),
        () -> assertEquals(80, reader.getAvailablePermits()),
        () -> assertEquals(15, reader.getUnackedMessages()),
        () -> assertEquals(BATCH_SIZE, reader.getAvgMessagesPerEntry()),
        () -> assertSizeOf(20, reader.getBytesOutCounter()),
        () -> assertSince(start, reader.getLastAckedTimestamp()),
        () -> assertSince(start, time(reader.getConnectedSince())));

    var bare = topics.getStats(topic, new GetStatsOptions(false, false, false, true, true));
    assertEquals(List.of(), bare.getPublishers());
    assertEquals(List.of(), bare.getSubscriptions().get(SUBSCRIPTION).getConsumers());
    assertEquals(3, bare.getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());
  }

  @Test
  void ratesAgreeWithTheSizeOfMessages() throws Exception {
    var consumer = closeLater(consumer().subscriptionType(SubscriptionType.Shared).subscribe());
    var producer = closeLater(producer().create());
    becomes(
        List.of(),
        () -> {
          publish(producer, large(1));
          consumer.acknowledge(expect(consumer, large(1)).get(0));
          var stats = topics.getStats(topic);
          var subscription = stats.getSubscriptions().get(SUBSCRIPTION);
          double in = stats.getMsgThroughputIn() / stats.getMsgRateIn();
          double out = subscription.getMsgThroughputOut() / subscription.getMsgRateOut();
          var holds =
              Map.of(
                  "size in", SIZE < in && in < SIZE + 150,
                  "size out", SIZE < out && out < SIZE + 150,
                  "average size", Math.abs(stats.getAverageMsgSize() - in) < 1,
                  "rate out", stats.getMsgRateOut() > 0,
                  "publisher's rate", stats.getPublishers().get(0).getMsgRateIn() > 0,
                  "ack rate", subscription.getConsumers().get(0).getMessageAckRate() > 0,
                  "consumer's rate", subscription.getConsumers().get(0).getMsgRateOut() > 0);
          return holds.keySet().stream().filter(name -> !holds.get(name)).toList();
        });
  }

  @Test
  void delayedMessagesAreCountedApart() throws Exception {
    var consumer = closeLater(consumer().subscriptionType(SubscriptionType.Shared).subscribe());
    var producer = closeLater(producer().create());
    producer.newMessage().deliverAfter(1, HOURS).value(new byte[1]).send();
    expectAfterPublishing(producer, consumer);
    becomes(1L, () -> subscription().getMsgDelayed());
    assertEquals(3, subscription().getMsgBacklog());
    assertEquals(2, subscription().getMsgBacklogNoDelayed());
  }

  private static void expectAfterPublishing(Producer<byte[]> producer, Consumer<byte[]> consumer) throws Exception {
    publish(producer, numbered(0, 2));
    expect(consumer, numbered(0, 2));
  }

  @Test
  void theActiveConsumerAndKeyRangesAreNamed() throws Exception {
    closeLater(consumer().subscriptionType(SubscriptionType.Failover).consumerName("a").subscribe());
    becomes("a", () -> subscription().getActiveConsumerName());

    var sticky = KeySharedPolicy.stickyHashRange().ranges(Range.of(0, 99));
    var keyed = consumer().subscriptionName("keyed").subscriptionType(SubscriptionType.Key_Shared);
    closeLater(keyed.keySharedPolicy(sticky).subscribe());
    var stats = topics.getStats(topic).getSubscriptions().get("keyed");
    assertEquals(List.of("Key_Shared", "STICKY"), List.of(stats.getType(), stats.getKeySharedMode()));
    assertArrayEquals(new int[] {0, 99}, stats.getConsumers().get(0).getKeyHashRangeArrays().get(0));
  }

  @Test
  void ledgersAndCursors() throws Exception {
    createSubscribed();
    var ids = new ArrayList<>(publish(producer(), large(4)));
    topics.unload(topic);
    ids.addAll(publish(producer(), large(3)));
    var consumer = closeLater(consumer().subscribe());
    expect(consumer, large(4));
    expect(consumer, large(3));
    consumer.acknowledge(List.<MessageId>of(ids.get(0), ids.get(2)));
    awaitBacklog(5);

    var stats = topics.getInternalStats(topic);
    var cursor = stats.cursors.get(SUBSCRIPTION);
    var closed = stats.ledgers.get(0);
    assertAll(
        () -> assertEquals(7, stats.numberOfEntries),
        () -> assertEquals(3, stats.entriesAddedCounter),
        () -> assertEquals(3, stats.currentLedgerEntries),
        () -> assertSizeOf(7, stats.totalSize),
        () -> assertSizeOf(3, stats.currentLedgerSize),
        () -> assertEquals(position(ids.get(6)), stats.lastConfirmedEntry),
        () -> assertEquals("LedgerOpened", stats.state),
        () -> assertEquals(List.of(ids.get(0).getLedgerId(), 4L), List.of(closed.ledgerId, closed.entries)),
        () -> assertSizeOf(4, closed.size),
        () -> assertEquals(ids.get(6).getLedgerId(), stats.ledgers.get(stats.ledgers.size() - 1).ledgerId),
        () -> assertEquals(position(ids.get(0)), cursor.markDeletePosition),
        () -> assertEquals(ids.get(6).getLedgerId() + ":3", cursor.readPosition),
        () -> assertEquals(1, cursor.totalNonContiguousDeletedMessagesRange),
        () ->
            assertEquals(
                "[(" + position(ids.get(1)) + ".." + position(ids.get(2)) + "]]", cursor.individuallyDeletedMessages),
        () -> assertEquals(1, subscription().getNonContiguousDeletedMessagesRanges()),
        () -> assertSizeOf(2, topics.getBacklogSizeByMessageId(topic, ids.get(4))));

    var info = new ObjectMapper().readTree(topics.getInternalInfo(topic));
    assertEquals(closed.ledgerId, info.at("/ledgers/0/ledgerId").asLong());
    assertTrue(info.required("cursors").has(SUBSCRIPTION));
  }

  @Test
  void partitionsAddUp() throws Exception {
    topics.createPartitionedTopic(topic, 2);
    topics.createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
    publish(producer().topic(partition(0)), large(2));
    publish(producer().topic(partition(1)), large(3));

    var stats = topics.getPartitionedStats(topic, true);
    assertEquals(2, stats.getMetadata().partitions);
    assertEquals(5, stats.getMsgInCounter());
    assertSizeOf(5, stats.getStorageSize());
    assertEquals(5, stats.getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());
    assertEquals(3, stats.getPartitions().get(partition(1)).getMsgInCounter());
    var internal = topics.getPartitionedInternalStats(topic);
    assertEquals(2, internal.metadata.partitions);
    assertEquals(2, internal.partitions.get(partition(0)).numberOfEntries);
    refused(404, () -> topics.getStats(topic));
  }

  @Test
  void aNonPersistentTopicHasStatsToo() throws Exception {
    topic = "non-" + topic;
    var consumer = closeLater(consumer().subscribe());
    becomes(true, () -> subscription().getConsumers().get(0).getAvailablePermits() > 0);
    expectAfterPublishing(closeLater(producer().producerName("writer").create()), consumer);
    var stats = topics.getStats(topic);
    assertEquals(2, stats.getMsgInCounter());
    assertEquals("writer", stats.getPublishers().get(0).getProducerName());
    refused(405, () -> topics.peekMessages(topic, SUBSCRIPTION, 1));
  }

  /** KEDA decodes these into Go's integers, which fails on {@code 0.0}. */
  @ParameterizedTest
  @ValueSource(strings = {"stats", "partitioned-stats"})
  void kedaReadsTheBacklogInEntries(String route) throws Exception {
    if (route.equals("stats")) {
      topics.createNonPartitionedTopic(topic);
    } else {
      topics.createPartitionedTopic(topic, 1);
    }
    topics.createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
    publish(batchingProducer(), numbered(0, 3 * BATCH_SIZE));

    var stats = Broker.admin("GET", topic, route, "");
    var subscription = stats.required("subscriptions").required(SUBSCRIPTION);
    assertEquals(3, subscription.required("msgBacklog").asInt());
    assertIntegers(stats, "bytesInCounter msgInCounter bytesOutCounter msgOutCounter storageSize backlogSize");
    assertIntegers(subscription, "bytesOutCounter msgOutCounter msgBacklog msgBacklogNoDelayed msgDelayed");
    assertIntegers(subscription, "unackedMessages lastExpireTimestamp lastConsumedFlowTimestamp");
    assertIntegers(subscription, "lastConsumedTimestamp lastAckedTimestamp");
    assertTrue(stats.required("replication").isObject() && subscription.required("consumers").isArray());
  }

  private static void assertIntegers(JsonNode object, String names) {
    for (String name : names.split(" ")) {
      assertTrue(object.required(name).isIntegralNumber(), name);
    }
  }
}
