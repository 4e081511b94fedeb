package geminga.compat;

import static geminga.compat.Broker.PATIENCE_SECONDS;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;

/** What the tests share: each gets a client and a topic that no other test uses. */
@Timeout(400)
abstract class OldClient {
  static final String SUBSCRIPTION = "sub";

  PulsarClient client;
  String name;
  String topic;

  @BeforeEach
  void open(TestInfo test) throws Exception {
    name = Broker.uniqueName(test);
    topic = "persistent://public/default/" + name;
    connect(Broker.SERVICE_URL);
  }

  @AfterEach
  void close() throws Exception {
    client.close();
  }

  void connect(String url) throws Exception {
    if (client != null) {
      client.close();
    }
    client = PulsarClient.builder().serviceUrl(url).operationTimeout(PATIENCE_SECONDS, SECONDS).build();
  }

  /** Sends each message as its own entry. */
  ProducerBuilder<byte[]> producer() {
    return client.newProducer().topic(topic).enableBatching(false);
  }

  /** Ends a batch only at ten messages, or when it is flushed. */
  ProducerBuilder<byte[]> batchingProducer() {
    return producer().enableBatching(true).batchingMaxMessages(10).batchingMaxPublishDelay(1, HOURS);
  }

  ConsumerBuilder<byte[]> consumer() {
    return client
        .newConsumer()
        .topic(topic)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
  }

  void awaitBacklog(int entries) throws Exception {
    Broker.awaitBacklog(topic, SUBSCRIPTION, entries);
  }

  /** Sends all at once and returns the confirmed ids. */
  static List<MessageId> publish(Producer<byte[]> producer, List<String> texts) throws Exception {
    var receipts = new ArrayList<Future<MessageId>>();
    texts.forEach(text -> receipts.add(producer.newMessage().key(text).value(text.getBytes(UTF_8)).sendAsync()));
    producer.flush();
    var ids = new ArrayList<MessageId>();
    for (var receipt : receipts) {
      ids.add(receipt.get(PATIENCE_SECONDS, SECONDS));
    }
    return ids;
  }

  /** A consumer's {@code receive} or a reader's {@code readNext}. */
  interface Source<T> {
    Message<T> next(int timeout, TimeUnit unit) throws PulsarClientException;
  }

  static <T> Message<T> next(Source<T> source) throws Exception {
    var message = source.next(PATIENCE_SECONDS, SECONDS);
    assertNotNull(message, "gave up waiting for a message");
    return message;
  }

  /** Asserts what comes next, and returns those messages. */
  static List<Message<byte[]>> expect(Source<byte[]> source, List<String> wanted) throws Exception {
    var messages = new ArrayList<Message<byte[]>>();
    for (String text : wanted) {
      var message = next(source);
      assertEquals(text, new String(message.getData(), UTF_8));
      messages.add(message);
    }
    return messages;
  }

  /** Reads and acks in turns until {@code count} messages have come. Returns each one's share. */
  static List<List<String>> gather(List<Consumer<byte[]>> consumers, int count) throws Exception {
    var shares = new ArrayList<List<String>>();
    consumers.forEach(consumer -> shares.add(new ArrayList<>()));
    Broker.eventually(
        count + " messages",
        () -> {
          for (int index = 0; index < consumers.size(); index++) {
            var message = consumers.get(index).receive(5, MILLISECONDS);
            if (message != null) {
              shares.get(index).add(new String(message.getData(), UTF_8));
              consumers.get(index).acknowledge(message);
            }
          }
          return shares.stream().mapToInt(List::size).sum() >= count;
        });
    return shares;
  }

  static List<String> merged(List<List<String>> shares) {
    return shares.stream().flatMap(List::stream).sorted().toList();
  }
}
