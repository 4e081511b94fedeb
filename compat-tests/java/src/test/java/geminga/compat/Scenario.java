package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.Closeable;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.ReaderBuilder;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;

/**
 * What the scenarios share: each gets a client and a topic that no other test uses. The other
 * languages have helpers of the same names.
 */
@Timeout(400)
abstract class Scenario {
  static final String SERVICE_URL = System.getenv("COMPAT_SERVICE_URL");
  static final String WEB_URL = System.getenv("COMPAT_WEB_URL");
  static final String CONTROL_URL = System.getenv("COMPAT_CONTROL_URL");
  static final Path SECRETS = Path.of(System.getenv("COMPAT_SECRETS"));

  /** Only a failing test waits this long. It covers the longest pause between reconnects. */
  static final int PATIENCE_SECONDS = 90;

  static final String SUBSCRIPTION = "sub";
  static final int BATCH_SIZE = 10;
  static final String END = "end";

  private static final HttpClient WEB = HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL).build();
  static final ObjectMapper JSON = new ObjectMapper();
  private static final List<Future<Void>> CLOSING = new ArrayList<>();

  PulsarClient client;
  String topic;
  String namespace = "public/default";
  private String name;
  private final List<PulsarClient> clients = new ArrayList<>();

  @BeforeEach
  void open(TestInfo test) throws Exception {
    name = "java-" + test.getTestMethod().orElseThrow().getName() + "-" + UUID.randomUUID().toString().substring(0, 8);
    topic = "persistent://" + namespace + "/" + name;
    use(newClient());
  }

  ClientBuilder newClient() {
    return clientOf(SERVICE_URL);
  }

  /** Goes on with another client. */
  void use(ClientBuilder builder) throws Exception {
    client = builder.build();
    clients.add(client);
  }

  /** Moves to a topic in a new namespace, whose policies touch no other test. */
  void ownNamespace() throws Exception {
    namespace = "public/" + name;
    topic = "persistent://" + namespace + "/topic";
    rest("PUT", "namespaces/" + namespace, json(Map.of("replication_clusters", List.of("standalone"))));
  }

  void policy(String method, String route, Object body) throws Exception {
    rest(method, "namespaces/" + namespace + "/" + route, json(body));
  }

  JsonNode rest(String method, String route, String body) throws Exception {
    return http(method, WEB_URL + "/admin/v2/" + route, body);
  }

  static String json(Object value) throws Exception {
    return JSON.writeValueAsString(value);
  }

  /** A client takes two seconds to close, so the next test does not wait for it. */
  @AfterEach
  void close() {
    clients.forEach(opened -> CLOSING.add(opened.closeAsync()));
  }

  @AfterAll
  static void awaitClosed() throws Exception {
    while (!CLOSING.isEmpty()) {
      CLOSING.remove(0).get(PATIENCE_SECONDS, SECONDS);
    }
  }

  static PulsarClient connect(String url) throws Exception {
    return clientOf(url).build();
  }

  static ClientBuilder clientOf(String url) {
    return PulsarClient.builder()
        .serviceUrl(url)
        .operationTimeout(PATIENCE_SECONDS, SECONDS)
        .maxBackoffInterval(1, SECONDS);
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
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
  }

  ReaderBuilder<byte[]> reader(MessageId start) {
    return client.newReader().topic(topic).startMessageId(start);
  }

  /** Creates the topic with partitions, and returns their names. */
  List<String> partition(int count) throws Exception {
    admin("PUT", "partitions", Integer.toString(count));
    return IntStream.range(0, count).mapToObj(index -> topic + "-partition-" + index).toList();
  }

  JsonNode admin(String method, String route, String body) throws Exception {
    return rest(method, topic.replace("://", "/") + "/" + route, body);
  }

  List<String> subscriptions() throws Exception {
    var names = new ArrayList<String>();
    admin("GET", "subscriptions", "").forEach(name -> names.add(name.asText()));
    return names;
  }

  JsonNode stats() throws Exception {
    return stats(SUBSCRIPTION);
  }

  JsonNode stats(String subscription) throws Exception {
    return admin("GET", "stats", "").required("subscriptions").required(subscription);
  }

  void awaitBacklog(int entries) throws Exception {
    eventually("a backlog of " + entries, () -> stats().required("msgBacklog").asInt() == entries);
  }

  /** Ends the broker with SIGTERM or SIGKILL, and returns when it is ready again. */
  static void restart(String signal) throws Exception {
    http("POST", CONTROL_URL + "/restart/" + signal, "");
  }

  /** Runs a task on a thread of its own. */
  static <T> Future<T> background(Callable<T> task) {
    var future = new FutureTask<>(task);
    new Thread(future).start();
    return future;
  }

  /** Whether opening a producer or consumer fails with the error. Any other error is thrown. */
  static boolean refused(Class<? extends Exception> error, Callable<? extends Closeable> attempt) throws Exception {
    try {
      attempt.call().close();
      return false;
    } catch (PulsarClientException thrown) {
      if (error.isInstance(thrown)) {
        return true;
      }
      throw thrown;
    }
  }

  static JsonNode http(String method, String url, String body, String... headers) throws Exception {
    var request =
        HttpRequest.newBuilder(URI.create(url))
            .version(HttpClient.Version.HTTP_1_1)
            .header("Content-Type", "application/json")
            .method(method, HttpRequest.BodyPublishers.ofString(body));
    if (headers.length > 0) {
      request.headers(headers);
    }
    var response = WEB.send(request.build(), HttpResponse.BodyHandlers.ofString());
    assertEquals(2, response.statusCode() / 100, () -> response + " " + response.body());
    return JSON.readTree(response.body());
  }

  static void eventually(String what, Callable<Boolean> condition) throws Exception {
    long start = System.nanoTime();
    while (!condition.call()) {
      assertTrue(System.nanoTime() - start < SECONDS.toNanos(PATIENCE_SECONDS), "gave up waiting for " + what);
      Thread.sleep(10);
    }
  }

  /** Returns a time in milliseconds after every earlier publish and before every later one. */
  static long tick() throws Exception {
    Thread.sleep(2);
    long now = System.currentTimeMillis();
    Thread.sleep(2);
    return now;
  }

  static List<String> numbered(int start, int stop) {
    return numbered(start, stop, 1);
  }

  static List<String> numbered(int start, int stop, int step) {
    return IntStream.iterate(start, n -> n < stop, n -> n + step).mapToObj(n -> "m" + n).toList();
  }

  /** Texts of the form key:round, each round covering every key. */
  static List<String> keyed(String prefix, int keys, int firstRound, int endRound) {
    return IntStream.range(firstRound * keys, endRound * keys)
        .mapToObj(n -> prefix + n % keys + ":" + n / keys)
        .toList();
  }

  static String keyOf(String text) {
    return text.split(":")[0];
  }

  static Map<String, List<String>> byKey(List<String> texts) {
    return texts.stream().collect(Collectors.groupingBy(Scenario::keyOf));
  }

  static List<String> texts(List<Message<byte[]>> messages) {
    return messages.stream().map(message -> new String(message.getData(), UTF_8)).toList();
  }

  static List<String> sorted(List<String> texts) {
    return texts.stream().sorted().toList();
  }

  /** An id's ledger, entry and batch index. */
  static List<Long> position(MessageId id) {
    var parts = (MessageIdAdv) id;
    return List.of(parts.getLedgerId(), parts.getEntryId(), (long) parts.getBatchIndex());
  }

  /** Sends all at once and returns the confirmed ids. A text with a colon is sent with its key. */
  static List<MessageId> publish(Producer<byte[]> producer, List<String> texts) throws Exception {
    var receipts = new ArrayList<Future<MessageId>>();
    for (String text : texts) {
      var message = producer.newMessage().value(text.getBytes(UTF_8));
      receipts.add((text.contains(":") ? message.key(keyOf(text)) : message).sendAsync());
    }
    producer.flush();
    var ids = new ArrayList<MessageId>();
    for (var receipt : receipts) {
      ids.add(receipt.get(PATIENCE_SECONDS, SECONDS));
    }
    return ids;
  }

  /** A consumer's {@code receive} or a reader's {@code readNext}. */
  interface Source {
    Message<byte[]> next(int timeout, TimeUnit unit) throws PulsarClientException;
  }

  /** The next messages, not acked. */
  static List<Message<byte[]>> receive(Source source, int count) throws Exception {
    var messages = new ArrayList<Message<byte[]>>();
    while (messages.size() < count) {
      var message = source.next(PATIENCE_SECONDS, SECONDS);
      assertNotNull(message, "gave up after " + messages.size() + " of " + count + " messages");
      messages.add(message);
    }
    return messages;
  }

  /** Asserts what comes next, and returns those messages. */
  static List<Message<byte[]>> expect(Source source, List<String> wanted) throws Exception {
    var messages = new ArrayList<Message<byte[]>>();
    for (String text : wanted) {
      var message = source.next(PATIENCE_SECONDS, SECONDS);
      assertNotNull(message, "gave up waiting for " + text);
      assertEquals(text, new String(message.getData(), UTF_8), "after " + messages.size() + " messages");
      messages.add(message);
    }
    return messages;
  }

  /** Asserts what comes next, and that a message published afterwards follows directly. */
  static List<Message<byte[]>> expectOnly(Source source, Producer<byte[]> producer, List<String> wanted)
      throws Exception {
    var messages = expect(source, wanted);
    publish(producer, List.of(END));
    messages.addAll(expect(source, List.of(END)));
    return messages;
  }

  static void ackEvery(int step, Consumer<byte[]> consumer, List<Message<byte[]>> messages) throws Exception {
    for (int index = 0; index < messages.size(); index += step) {
      consumer.acknowledge(messages.get(index));
    }
  }

  /** Reads in turns until {@code count} messages or more have come. Returns each consumer's share. */
  static List<List<Message<byte[]>>> gather(List<Consumer<byte[]>> consumers, int count, boolean ack)
      throws Exception {
    var shares = new ArrayList<List<Message<byte[]>>>();
    consumers.forEach(consumer -> shares.add(new ArrayList<>()));
    eventually(
        count + " messages",
        () -> {
          for (int index = 0; index < consumers.size(); index++) {
            takeTurn(consumers.get(index), shares.get(index), ack);
          }
          return shares.stream().mapToInt(List::size).sum() >= count;
        });
    return shares;
  }

  private static void takeTurn(Consumer<byte[]> consumer, List<Message<byte[]>> share, boolean ack)
      throws Exception {
    for (int taken = 0; taken < BATCH_SIZE; taken++) {
      var message = consumer.receive(5, MILLISECONDS);
      if (message == null) {
        return;
      }
      share.add(message);
      if (ack) {
        consumer.acknowledge(message);
      }
    }
  }
}
