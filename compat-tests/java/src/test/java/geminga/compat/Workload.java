package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;

/**
 * The Java client's part in scripts/faults: producers with and without batches, every type of
 * subscription with ack receipts, and a pipeline of transactions.
 */
public final class Workload {
  private static final int MOST_PENDING = 500;
  /** These subscriptions begin to consume once every node has been killed for the last time. */
  private static final String LATE = "late";

  private record Subscription(String topic, String name, SubscriptionType type, int consumers) {}

  private static final Subscription INPUT = new Subscription("keyed", "transacted", SubscriptionType.Shared, 1);
  private static final List<Subscription> SUBSCRIPTIONS =
      List.of(
          new Subscription("batched", "exclusive", SubscriptionType.Exclusive, 1),
          new Subscription("batched", "shared", SubscriptionType.Shared, 2),
          new Subscription("keyed", "keyed", SubscriptionType.Key_Shared, 2),
          new Subscription("left", "failover", SubscriptionType.Failover, 2),
          new Subscription("right", "shared", SubscriptionType.Shared, 1),
          INPUT,
          new Subscription("batched", LATE, SubscriptionType.Exclusive, 1),
          new Subscription("left", LATE, SubscriptionType.Exclusive, 1));

  interface Job {
    void run() throws Exception;
  }

  private final Random random = new Random();
  private final AtomicLong names = new AtomicLong();
  private final PulsarClient client;
  private final String url;
  private final History history;
  /** Only for its links to the coordinators. */
  private PulsarClient transactor;
  private volatile boolean calm;

  private Workload(String url, String path) throws Exception {
    history = new History(path);
    this.url = url;
    client = impatient(url).build();
    transactor = impatient(url).enableTransaction(true).build();
  }

  static ClientBuilder impatient(String url) {
    return PulsarClient.builder()
        .serviceUrl(url)
        .keepAliveInterval(3, SECONDS)
        .connectionTimeout(2, SECONDS)
        .operationTimeout(10, SECONDS)
        .maxBackoffInterval(1, SECONDS);
  }

  public static void main(String[] arguments) throws Exception {
    new Workload(arguments[0], arguments[1]).run();
  }

  private void run() throws Exception {
    for (Subscription each : SUBSCRIPTIONS) {
      subscribe(each).close();
      String order =
          switch (each.type) {
            case Shared -> "none";
            case Key_Shared -> "key";
            default -> "producer";
          };
      history.record("deduplicating", "topic", each.topic);
      history.record("subscribed", "topic", each.topic, "subscription", each.name, "order", order);
    }
    List<Sender> plain = List.of(new Sender("batched"), new Sender("keyed"));
    List<Sender> outputs = List.of(new Sender("left"), new Sender("right"));
    startConsumers(false, outputs);
    plain.forEach(sender -> repeat(sender::sendSome));
    System.out.println("finished start");
    BufferedReader stages = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String stage = stages.readLine(); stage != null; stage = stages.readLine()) {
      calm = true;
      if (stage.equals("last")) {
        startConsumers(true, outputs);
      }
      for (Sender sender : plain) {
        sender.send(null).get();
      }
      System.out.println("finished " + stage);
    }
  }

  private void startConsumers(boolean late, List<Sender> outputs) {
    for (Subscription each : SUBSCRIPTIONS) {
      for (int count = 0; count < each.consumers && each.name.equals(LATE) == late; count++) {
        repeat(() -> attend(each, outputs));
      }
    }
  }

  static void repeat(Job job) {
    Runnable forEver =
        () -> {
          while (true) {
            try {
              Thread.sleep(50);
              job.run();
            } catch (Exception error) {
              System.out.println("starting over after " + error);
            }
          }
        };
    new Thread(forEver).start();
  }

  /** A producer that is named after its topic. */
  private final class Sender {
    private final String topic;
    private final Producer<byte[]> producer;
    private final AtomicInteger pending = new AtomicInteger();
    private long next;

    Sender(String topic) throws PulsarClientException {
      this.topic = topic;
      producer =
          client
              .newProducer()
              .topic(topic)
              .producerName(topic)
              .sendTimeout(0, SECONDS)
              .enableBatching(topic.equals("batched"))
              .create();
    }

    synchronized void sendSome() {
      for (int left = 1 + random.nextInt(4); left > 0 && !calm && pending.get() < MOST_PENDING; left--) {
        send(null);
      }
    }

    synchronized CompletableFuture<Void> send(Transaction txn) {
      byte[] payload = new byte[1 + random.nextInt(random.nextInt(50) == 0 ? 100_000 : 1000)];
      random.nextBytes(payload);
      String key = String.valueOf(random.nextInt(20));
      String number = String.valueOf(next);
      List<Object> message = List.of(topic, next++);
      history.record("sent", "topic", topic, "message", message, "key", key, "digest", History.digest(payload), "txn", nameOf(txn));
      pending.incrementAndGet();
      return (txn == null ? producer.newMessage() : producer.newMessage(txn))
          .key(key)
          .property("number", number)
          .value(payload)
          .sendAsync()
          .whenComplete((id, error) -> pending.decrementAndGet())
          .thenAccept(id -> history.record("confirmed", "message", message, "place", History.place(id)));
    }
  }

  private static String nameOf(Transaction txn) {
    return txn == null ? null : txn.getTxnID().toString();
  }

  private Consumer<byte[]> subscribe(Subscription to) throws PulsarClientException {
    return client
        .newConsumer()
        .topic(to.topic)
        .subscriptionName(to.name)
        .subscriptionType(to.type)
        .receiverQueueSize(100)
        .isAckReceiptEnabled(true)
        .enableBatchIndexAcknowledgment(true)
        .acknowledgmentGroupTime(0, SECONDS)
        .subscribe();
  }

  /** The life of one consumer. Only a new one can show that an ack was undone. */
  private void attend(Subscription to, List<Sender> outputs) throws Exception {
    String name = to.topic + "/" + to.name + "#" + names.incrementAndGet();
    history.record("attaching", "consumer", name, "topic", to.topic, "subscription", to.name);
    try (Consumer<byte[]> consumer = subscribe(to)) {
      long until = System.nanoTime() + SECONDS.toNanos(1 + random.nextInt(10));
      while (System.nanoTime() < until) {
        List<Message<byte[]>> messages = receive(consumer, name);
        if (to == INPUT && !messages.isEmpty()) {
          transact(consumer, name, messages, outputs);
          continue;
        }
        boolean cumulative = to.type == SubscriptionType.Exclusive;
        for (Message<byte[]> message : messages) {
          history.record("acking", "consumer", name, "place", History.place(message.getMessageId()), "cumulative", cumulative);
          (cumulative ? consumer.acknowledgeCumulativeAsync(message) : consumer.acknowledgeAsync(message))
              .thenRun(() -> acked(name, message, cumulative, null));
        }
      }
    }
  }

  private List<Message<byte[]>> receive(Consumer<byte[]> consumer, String name) throws PulsarClientException {
    List<Message<byte[]>> messages = new ArrayList<>();
    for (int left = 1 + random.nextInt(60); left > 0; left--) {
      Message<byte[]> got = consumer.receive(100, MILLISECONDS);
      if (got == null) {
        break;
      }
      List<Object> message = List.of(got.getProducerName(), Long.valueOf(got.getProperty("number")));
      history.record("received", "consumer", name, "message", message, "place", History.place(got.getMessageId()), "digest", History.digest(got.getData()));
      messages.add(got);
    }
    return messages;
  }

  private void acked(String consumer, Message<byte[]> message, boolean cumulative, Transaction txn) {
    history.record("acked", "consumer", consumer, "place", History.place(message.getMessageId()), "cumulative", cumulative, "txn", nameOf(txn));
  }

  /**
   * If a connection closes just as a coordinator has accepted it, the client keeps the dead one for
   * good. So a client that times out here is replaced.
   */
  private Transaction begin() throws Exception {
    try {
      return transactor.newTransaction().withTransactionTimeout(8, SECONDS).build().get(9, SECONDS);
    } catch (TimeoutException error) {
      PulsarClient stuck = transactor;
      transactor = impatient(url).enableTransaction(true).build();
      stuck.closeAsync();
      throw error;
    }
  }

  /** One that fails is left to its timeout. */
  private void transact(Consumer<byte[]> consumer, String name, List<Message<byte[]>> messages, List<Sender> outputs) throws Exception {
    Transaction txn = begin();
    List<CompletableFuture<Void>> steps = new ArrayList<>();
    outputs.forEach(output -> steps.add(output.send(txn)));
    for (Message<byte[]> message : messages) {
      steps.add(consumer.acknowledgeAsync(message.getMessageId(), txn).thenRun(() -> acked(name, message, false, txn)));
    }
    CompletableFuture.allOf(steps.toArray(new CompletableFuture<?>[0])).get(10, SECONDS);
    boolean commits = calm || random.nextInt(5) > 0;
    if (commits) {
      history.record("committing", "txn", nameOf(txn));
    }
    (commits ? txn.commit() : txn.abort()).get(10, SECONDS);
    history.record("ended", "txn", nameOf(txn), "committed", commits);
  }
}
