package geminga.compat;

import static geminga.compat.Broker.numbered;
import static geminga.compat.Broker.sorted;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

class MessagingTest extends OldClient {
  @Test
  void messageKeepsItsFields() throws Exception {
    var message = producer().create().newMessage().key("key").property("a", "b").eventTime(1234);
    var id = message.value("text".getBytes(UTF_8)).send();
    var got = expect(consumer().subscribe()::receive, List.of("text")).get(0);
    assertEquals(
        List.of(id, "key", Map.of("a", "b"), 1234L),
        List.of(got.getMessageId(), got.getKey(), got.getProperties(), got.getEventTime()));
  }

  @Test
  void compressedBatchesArriveInOrder() throws Exception {
    var consumer = consumer().subscribe();
    for (var codec : List.of(CompressionType.NONE, CompressionType.LZ4, CompressionType.ZLIB, CompressionType.ZSTD)) {
      publish(batchingProducer().compressionType(codec).create(), numbered(0, 25));
      awaitBacklog(3);
      for (var message : expect(consumer::receive, numbered(0, 25))) {
        consumer.acknowledge(message);
      }
      awaitBacklog(0);
    }
  }

  @Test
  void exclusiveRefusesASecondConsumer() throws Exception {
    consumer().subscribe();
    assertThrows(PulsarClientException.ConsumerBusyException.class, () -> consumer().subscribe());
  }

  @Test
  void failoverHandsOverWhatIsNotAcked() throws Exception {
    Broker.admin("PUT", topic, "partitions", "1");
    topic += "-partition-0";
    var first = consumer().subscriptionType(SubscriptionType.Failover).consumerName("a").subscribe();
    var second = consumer().subscriptionType(SubscriptionType.Failover).consumerName("b").subscribe();
    publish(producer().create(), numbered(0, 10));
    first.acknowledgeCumulative(expect(first::receive, numbered(0, 10)).get(3));
    awaitBacklog(6);
    first.close();
    expect(second::receive, numbered(4, 10));
  }

  @Test
  void sharedGivesEachMessageToOneConsumer() throws Exception {
    splitBetweenTwo(SubscriptionType.Shared);
  }

  @Test
  void keySharedKeepsAKeyOnOneConsumer() throws Exception {
    splitBetweenTwo(SubscriptionType.Key_Shared);
  }

  @Test
  void nackedMessageComesAgainWithItsCount() throws Exception {
    var consumer =
        consumer().subscriptionType(SubscriptionType.Shared).negativeAckRedeliveryDelay(100, MILLISECONDS).subscribe();
    publish(producer().create(), numbered(0, 2));
    var messages = expect(consumer::receive, numbered(0, 2));
    consumer.acknowledge(messages.get(0));
    consumer.negativeAcknowledge(messages.get(1));
    assertEquals(1, expect(consumer::receive, numbered(1, 2)).get(0).getRedeliveryCount());
  }

  /** This client knows no consumer epochs. */
  @Test
  void exclusiveRedeliversEverythingUnacked() throws Exception {
    var consumer = consumer().subscribe();
    publish(producer().create(), numbered(0, 5));
    consumer.acknowledgeCumulative(expect(consumer::receive, numbered(0, 5)).get(1));
    awaitBacklog(3);
    consumer.redeliverUnacknowledgedMessages();
    expect(consumer::receive, numbered(2, 5));
  }

  @Test
  void readerReadsToTheEnd() throws Exception {
    publish(producer().create(), numbered(0, 5));
    var reader = client.newReader().topic(topic).startMessageId(MessageId.earliest).create();
    assertTrue(reader.hasMessageAvailable());
    expect(reader::readNext, numbered(0, 5));
    assertFalse(reader.hasMessageAvailable());
  }

  @Test
  void readerStartsAfterAnIdInsideABatch() throws Exception {
    var ids = publish(batchingProducer().create(), numbered(0, 30));
    expect(client.newReader().topic(topic).startMessageId(ids.get(14)).create()::readNext, numbered(15, 30));
  }

  @Test
  void seekReplaysFromAnIdOrATime() throws Exception {
    var consumer = consumer().subscribe();
    var ids = publish(producer().create(), numbered(0, 6));
    expect(consumer::receive, numbered(0, 6));
    consumer.seek(ids.get(3));
    expect(consumer::receive, numbered(3, 6));
    consumer.seek(1);
    expect(consumer::receive, numbered(0, 6));
  }

  @Test
  void partitionedTopicWorksThroughHttpLookup() throws Exception {
    Broker.admin("PUT", topic, "partitions", "3");
    connect(Broker.WEB_URL);
    assertEquals(3, client.getPartitionsForTopic(topic).get().size());
    var consumer = consumer().subscribe();
    publish(producer().create(), numbered(0, 12));
    assertEquals(sorted(numbered(0, 12)), merged(gather(List.of(consumer), 12)));
  }

  @Test
  void producerReconnectsAndNothingIsLostInAKill() throws Exception {
    consumer().subscribe().close();
    var producer = producer().create();
    publish(producer, numbered(0, 5));
    Broker.restart("SIGKILL");
    publish(producer, numbered(5, 10));
    expect(consumer().subscribe()::receive, numbered(0, 10));
  }

  private void splitBetweenTwo(SubscriptionType type) throws Exception {
    var builder = consumer().subscriptionType(type).receiverQueueSize(10);
    var consumers = List.of(builder.clone().consumerName("a").subscribe(), builder.clone().consumerName("b").subscribe());
    var producer = producer().create();
    publish(producer, numbered(0, 60));
    var shares = gather(consumers, 60);
    assertEquals(sorted(numbered(0, 60)), merged(shares));
    assertFalse(shares.contains(List.<String>of()), "one consumer got nothing");
    if (type == SubscriptionType.Key_Shared) {
      publish(producer, numbered(0, 60));
      assertEquals(sorted(shares.get(0)), sorted(gather(consumers, 60).get(0)));
    }
    awaitBacklog(0);
  }
}
