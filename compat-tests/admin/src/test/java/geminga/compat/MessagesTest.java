package geminga.compat;

import static geminga.compat.Broker.becomes;
import static geminga.compat.Broker.eventually;
import static geminga.compat.Broker.http;
import static geminga.compat.Broker.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.common.policies.data.AutoTopicCreationOverride;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Reading and moving through a backlog of three batches, under every compression. */
class MessagesTest extends Operator {
  private final List<MessageIdAdv> batches = new ArrayList<>();
  private final List<Long> timesBefore = new ArrayList<>();

  /** The client leaves a small batch uncompressed unless it is told otherwise. */
  private ProducerBuilder<byte[]> compressing(CompressionType codec) {
    return batchingProducer().compressionType(codec).compressionMinMsgBodySize(0);
  }

  private void fill(CompressionType codec) throws Exception {
    createSubscribed();
    try (var producer = compressing(codec).create()) {
      for (int start = 0; start < 15; start += BATCH_SIZE) {
        timesBefore.add(tick());
        batches.add(publish(producer, numbered(start, start + BATCH_SIZE)).get(0));
      }
    }
    awaitBacklog(3);
  }

  private MessageId entry(int batch) throws Exception {
    return topics.getMessageIdByTimestamp(topic, timesBefore.get(batch));
  }

  @ParameterizedTest
  @EnumSource
  void peekExamineAndGetById(CompressionType codec) throws Exception {
    fill(codec);
    var peeked = topics.peekMessages(topic, SUBSCRIPTION, 10);
    assertEquals(numbered(0, 10), texts(peeked));
    assertEquals(position(batches.get(1)), position(peeked.get(7).getMessageId()));
    assertEquals(2, ((MessageIdAdv) peeked.get(7).getMessageId()).getBatchIndex());
    assertEquals(numbered(0, 15), texts(topics.peekMessages(topic, SUBSCRIPTION, 100)));

    assertEquals("m5", text(topics.examineMessage(topic, "earliest", 2)));
    assertEquals("m10", text(topics.examineMessage(topic, "latest", 1)));

    var id = batches.get(1);
    assertEquals(numbered(5, 10), texts(topics.getMessagesById(topic, id.getLedgerId(), id.getEntryId())));
    assertEquals(position(id), position(entry(1)));
    var last = (MessageIdAdv) topics.getLastMessageId(topic);
    assertEquals(position(batches.get(2)), position(last));

    var analysis = topics.analyzeSubscriptionBacklog(topic, SUBSCRIPTION, Optional.empty());
    assertEquals(List.of(3L, 15L), List.of(analysis.getEntries(), analysis.getMessages()));
    expectBacklog(numbered(0, 15));
  }

  @ParameterizedTest
  @EnumSource
  void aPeekedMessageKeepsItsMetadata(CompressionType codec) throws Exception {
    createSubscribed();
    var properties = Map.of("MiXed", "Case", "a=b c", "\"quoted\"");
    long start = tick();
    for (boolean batched : List.of(false, true)) {
      try (var producer = compressing(codec).enableBatching(batched).producerName("writer").create()) {
        for (String text : numbered(0, 2)) {
          producer.newMessage().key("k").eventTime(1234).properties(properties).value(text.getBytes(UTF_8)).sendAsync();
        }
        producer.flush();
      }
    }
    var peeked = topics.peekMessages(topic, SUBSCRIPTION, 4);
    assertEquals(List.of("m0", "m1", "m0", "m1"), texts(peeked));
    assertEquals(1234, peeked.get(0).getEventTime());
    for (var message : peeked) {
      assertEquals("k", message.getKey());
      assertEquals("writer", message.getProducerName());
      assertSince(start, message.getPublishTime());
      properties.forEach((key, value) -> assertEquals(value, message.getProperty(key)));
    }
  }

  @ParameterizedTest
  @EnumSource
  void skipCountsEntries(CompressionType codec) throws Exception {
    fill(codec);
    topics.skipMessages(topic, SUBSCRIPTION, 2);
    awaitBacklog(1);
    assertEquals(numbered(10, 15), texts(topics.peekMessages(topic, SUBSCRIPTION, 5)));
    expectBacklog(numbered(10, 15));
  }

  @ParameterizedTest
  @EnumSource
  void expireByPositionAndByAge(CompressionType codec) throws Exception {
    fill(codec);
    topics.expireMessages(topic, SUBSCRIPTION, entry(0), false);
    awaitBacklog(2);
    Thread.sleep(1100);
    topics.expireMessages(topic, SUBSCRIPTION, 1);
    awaitBacklog(0);
    becomes(3L, () -> subscription().getTotalMsgExpired());
    expectBacklog(List.of());
  }

  @ParameterizedTest
  @EnumSource
  void clearThenResetByTimeAndId(CompressionType codec) throws Exception {
    fill(codec);
    topics.skipAllMessages(topic, SUBSCRIPTION);
    awaitBacklog(0);
    topics.resetCursor(topic, SUBSCRIPTION, timesBefore.get(2));
    awaitBacklog(1);
    topics.resetCursor(topic, SUBSCRIPTION, MessageId.earliest);
    awaitBacklog(3);
    topics.resetCursor(topic, SUBSCRIPTION, entry(1), true);
    awaitBacklog(1);
    topics.resetCursor(topic, SUBSCRIPTION, entry(1));
    expectBacklog(numbered(5, 15));
  }

  @ParameterizedTest
  @EnumSource
  void resetIntoABatch(CompressionType codec) throws Exception {
    createSubscribed();
    var ids = publish(compressing(codec), numbered(0, 10));
    topics.resetCursor(topic, SUBSCRIPTION, ids.get(7));
    expectBacklog(numbered(7, 10));
  }

  @ParameterizedTest
  @EnumSource
  void truncateDropsEvenWhatIsRetained(CompressionType codec) throws Exception {
    namespaces.setRetention(namespace, new RetentionPolicies(-1, -1));
    fill(codec);
    // The ledger that is being written may stay.
    topics.unload(topic);
    publish(producer(), List.of("last"));
    topics.truncate(topic);
    awaitBacklog(0);
    eventually("the batches to go", () -> topics.getInternalStats(topic).numberOfEntries <= 1);
    expectBacklog(List.of());
  }

  @ParameterizedTest
  @EnumSource
  void onlyForceDeletesWhatIsInUse(CompressionType codec) throws Exception {
    fill(codec);
    // Or the consumer would bring both back.
    namespaces.setAutoTopicCreation(
        namespace, AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build());
    try (var consumer = consumer().subscribe()) {
      expect(consumer, numbered(0, 1));
      refused(412, () -> topics.deleteSubscription(topic, SUBSCRIPTION));
      refused(412, () -> topics.delete(topic));
      topics.delete(topic, true);
      refused(404, () -> topics.getStats(topic));
    }
    createSubscribed();
    expectBacklog(List.of());
  }

  @Test
  void aResetReachesALiveConsumer() throws Exception {
    fill(CompressionType.LZ4);
    var consumer = closeLater(consumer().subscribe());
    consumer.acknowledgeCumulative(expect(consumer, numbered(0, 15)).get(14));
    awaitBacklog(0);
    topics.resetCursor(topic, SUBSCRIPTION, timesBefore.get(1));
    expect(consumer, numbered(5, 15));
  }

  @Test
  void expiryKeepsWhatIsYoungAndReachesEverySubscription() throws Exception {
    fill(CompressionType.NONE);
    topics.createSubscription(topic, "other", MessageId.earliest);
    topics.expireMessagesForAllSubscriptions(topic, 3600);
    assertEquals(3, subscription().getMsgBacklog());
    Thread.sleep(1100);
    topics.expireMessagesForAllSubscriptions(topic, 1);
    awaitBacklog(0);
    becomes(0L, () -> topics.getStats(topic).getSubscriptions().get("other").getMsgBacklog());
  }

  @Test
  void aNamespaceIsClearedAndUnsubscribed() throws Exception {
    fill(CompressionType.ZSTD);
    topics.createSubscription(topic, "other", MessageId.earliest);
    namespaces.clearNamespaceBacklogForSubscription(namespace, "other");
    becomes(0L, () -> topics.getStats(topic).getSubscriptions().get("other").getMsgBacklog());
    awaitBacklog(3);
    namespaces.clearNamespaceBacklog(namespace);
    awaitBacklog(0);
    namespaces.unsubscribeNamespace(namespace, "other");
    assertEquals(List.of(SUBSCRIPTION), topics.getSubscriptions(topic));
  }

  @Test
  void aPartitionedSubscriptionMovesOnEveryPartition() throws Exception {
    topics.createPartitionedTopic(topic, 2);
    topics.createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
    long start = tick();
    publish(producer(), numbered(0, 6));
    Callable<Long> backlog =
        () -> topics.getPartitionedStats(topic, false).getSubscriptions().get(SUBSCRIPTION).getMsgBacklog();
    becomes(6L, backlog);
    refused(405, () -> topics.peekMessages(topic, SUBSCRIPTION, 1));
    refused(405, () -> topics.skipMessages(topic, SUBSCRIPTION, 1));
    topics.skipAllMessages(topic, SUBSCRIPTION);
    becomes(0L, backlog);
    topics.resetCursor(topic, SUBSCRIPTION, start);
    becomes(6L, backlog);
    topics.deleteSubscription(topic, SUBSCRIPTION);
    assertEquals(List.of(), topics.getSubscriptions(partition(1)));
  }

  @Test
  void aSubscriptionHasPropertiesAndAnyName() throws Exception {
    topics.createNonPartitionedTopic(topic);
    String name = "tenant/ns/a b+c%";
    topics.createSubscription(topic, name, MessageId.latest, false, Map.of("team", "a"));
    refused(409, () -> topics.createSubscription(topic, name, MessageId.latest));
    assertEquals(List.of(name), topics.getSubscriptions(topic));
    assertEquals(Map.of("team", "a"), topics.getSubscriptionProperties(topic, name));
    topics.updateSubscriptionProperties(topic, name, Map.of("tier", "b"));
    assertEquals(Map.of("tier", "b"), topics.getSubscriptionProperties(topic, name));
    topics.deleteSubscription(topic, name);
    refused(404, () -> topics.skipAllMessages(topic, name));
  }

  @Test
  void restProduces() throws Exception {
    createSubscribed();
    String body =
        """
        {"producerName": "script", "messages": [{"key": "k", "payload": "m0", "properties": {"a": "b"}}]}""";
    var answer = http("POST", "/topics/" + topic.replace("://", "/"), body);
    var message = expect(closeLater(consumer().subscribe()), List.of("m0")).get(0);
    assertEquals(List.of("k", "b"), List.of(message.getKey(), message.getProperty("a")));
    String id = answer.at("/messagePublishResults/0/messageId").asText();
    assertTrue(id.startsWith(position(message.getMessageId())), answer::toString);
  }
}
