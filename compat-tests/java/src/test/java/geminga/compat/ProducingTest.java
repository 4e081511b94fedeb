package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClientException;
import org.junit.jupiter.api.Test;

class ProducingTest extends Scenario {
  @Test
  void pipelinedSendsKeepOrder() throws Exception {
    var consumer = consumer().receiverQueueSize(50).subscribe();
    var producer = producer().create();
    var ids = publish(producer, numbered(0, 1000));
    assertEquals(ids.stream().distinct().sorted().toList(), ids);
    var messages = expectOnly(consumer::receive, producer, numbered(0, 1000));
    for (int index = 0; index < ids.size(); index++) {
      assertEquals(position(ids.get(index)), position(messages.get(index).getMessageId()));
    }
  }

  @Test
  void batching() throws Exception {
    // A queue smaller than a batch must not stall.
    var consumer = consumer().receiverQueueSize(3).subscribe();
    var producer = batchingProducer().create();
    var positions = publish(producer, numbered(0, 25)).stream().map(Scenario::position).toList();
    assertEquals(3, positions.stream().map(position -> position.subList(0, 2)).distinct().count());
    var messages = expectOnly(consumer::receive, producer, numbered(0, 25));
    for (int index = 0; index < positions.size(); index++) {
      assertEquals(index % BATCH_SIZE, positions.get(index).get(2));
      assertEquals(positions.get(index), position(messages.get(index).getMessageId()));
    }
  }

  @Test
  void everyCompression() throws Exception {
    var consumer = consumer().subscribe();
    for (var compression : CompressionType.values()) {
      for (var builder : List.of(producer(), batchingProducer())) {
        // Long enough that the client does not leave a message uncompressed.
        var sent = numbered(0, 15).stream().map(text -> (compression + " " + text + " ").repeat(1000)).toList();
        publish(builder.compressionType(compression).create(), sent);
        expect(consumer::receive, sent);
      }
    }
    expectOnly(consumer::receive, producer().create(), List.of());
  }

  @Test
  void messageMetadata() throws Exception {
    var consumer = consumer().subscribe();
    var payload = new byte[256];
    IntStream.range(0, 256).forEach(index -> payload[index] = (byte) index);
    var properties = Map.of("colour", "grün", "empty", "");
    for (var builder : List.of(producer().producerName("single"), batchingProducer().producerName("batched"))) {
      var producer = builder.create();
      long before = tick();
      producer
          .newMessage()
          .value(payload)
          .properties(properties)
          .key("ключ")
          .orderingKey("order".getBytes(UTF_8))
          .eventTime(1_600_000_000_123L)
          .sendAsync();
      publish(producer, List.of(""));
      long after = tick();
      var full = receive(consumer::receive, 1).get(0);
      assertArrayEquals(payload, full.getData());
      assertEquals(properties, full.getProperties());
      assertEquals("ключ", full.getKey());
      assertEquals("order", new String(full.getOrderingKey(), UTF_8));
      assertEquals(1_600_000_000_123L, full.getEventTime());
      assertTrue(before < full.getPublishTime() && full.getPublishTime() < after);
      assertEquals(producer.getProducerName(), full.getProducerName());
      assertEquals(topic, full.getTopicName());
      var bare = expect(consumer::receive, List.of("")).get(0);
      assertEquals(Map.of(), bare.getProperties());
      assertEquals(0, bare.getEventTime());
    }
  }

  @Test
  void largeMessage() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    var payload = new byte[5_200_000];
    new Random(1).nextBytes(payload);
    producer.send(payload);
    assertThrows(PulsarClientException.InvalidMessageException.class, () -> producer.send(new byte[5_300_000]));
    assertArrayEquals(payload, receive(consumer::receive, 1).get(0).getData());
    expectOnly(consumer::receive, producer, List.of());
  }

  @Test
  void partitionsKeepKeyOrder() throws Exception {
    var partitions = partition(4);
    assertEquals(partitions, client.getPartitionsForTopic(topic, false).get());
    var consumer = consumer().subscribe();
    var sent = keyed("k", 40, 0, 5);
    publish(producer().create(), sent);
    var messages = receive(consumer::receive, sent.size());
    assertEquals(byKey(sent), byKey(texts(messages)));
    assertEquals(40, messages.stream().map(m -> List.of(m.getKey(), m.getTopicName())).distinct().count());
    assertEquals(partitions, messages.stream().map(Message::getTopicName).distinct().sorted().toList());
    assertEquals(sent.size(), admin("GET", "partitioned-stats", "").required("msgInCounter").asInt());
  }

  @Test
  void httpLookup() throws Exception {
    var partitions = partition(2);
    try (var viaHttp = connect(WEB_URL)) {
      assertEquals(partitions, viaHttp.getPartitionsForTopic(topic, true).get());
      for (String name : List.of(topic, topic + "-plain")) {
        var consumer = viaHttp.newConsumer().topic(name).subscriptionName(SUBSCRIPTION).subscribe();
        var sent = keyed("k", 10, 0, 2);
        publish(viaHttp.newProducer().topic(name).create(), sent);
        assertEquals(byKey(sent), byKey(texts(receive(consumer::receive, sent.size()))));
      }
    }
  }
}
