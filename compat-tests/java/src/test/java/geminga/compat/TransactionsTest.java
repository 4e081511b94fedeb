package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertIterableEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClientException.TransactionConflictException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.junit.jupiter.api.Test;

class TransactionsTest extends Scenario {
  private static final int INPUTS_PER_KILL = 30;
  private static final int STEP_SIZE = 3;
  private static final int STEP_SECONDS = 5;

  @Override
  ClientBuilder newClient() {
    return super.newClient().enableTransaction(true);
  }

  @Override
  ProducerBuilder<byte[]> producer() {
    return super.producer().sendTimeout(0, SECONDS);
  }

  private Transaction begin(int timeoutSeconds) throws Exception {
    return client.newTransaction().withTransactionTimeout(timeoutSeconds, SECONDS).build().get();
  }

  private Transaction begin() throws Exception {
    return begin(600);
  }

  private static void send(Transaction txn, Producer<byte[]> producer, List<String> texts) throws Exception {
    for (String text : texts) {
      producer.newMessage(txn).value(text.getBytes(UTF_8)).send();
    }
  }

  private static void ack(Transaction txn, Consumer<byte[]> consumer, List<Message<byte[]>> messages) throws Exception {
    for (var message : messages) {
      consumer.acknowledgeAsync(message.getMessageId(), txn).get(PATIENCE_SECONDS, SECONDS);
    }
  }

  private void acrossTopics(boolean commit) throws Exception {
    var txn = begin();
    var ends = new HashMap<Consumer<byte[]>, Producer<byte[]>>();
    for (var batching : List.of(false, true)) {
      topic += "x";
      var producer = producer().enableBatching(batching).create();
      ends.put(consumer().subscribe(), producer);
      send(txn, producer, numbered(0, 5));
    }
    (commit ? txn.commit() : txn.abort()).get();
    for (var end : ends.entrySet()) {
      expectOnly(end.getKey()::receive, end.getValue(), numbered(0, commit ? 5 : 0));
    }
  }

  @Test
  void txnCommitAcrossTopics() throws Exception {
    acrossTopics(true);
  }

  @Test
  void txnAbortAcrossTopics() throws Exception {
    acrossTopics(false);
  }

  @Test
  void txnAcks() throws Exception {
    var consumer = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 4));
    var messages = expect(consumer::receive, numbered(0, 4));
    var aborted = begin();
    ack(aborted, consumer, messages);
    var rival = begin();
    var conflict = assertThrows(ExecutionException.class, () -> ack(rival, consumer, messages));
    assertInstanceOf(TransactionConflictException.class, conflict.getCause());
    aborted.abort().get();

    // A pipeline that gets a message again after a reconnect must not commit its result twice.
    var repeating = begin();
    var again = expect(consumer::receive, numbered(0, 4));
    ack(repeating, consumer, again);
    conflict = assertThrows(ExecutionException.class, () -> ack(repeating, consumer, again));
    assertInstanceOf(TransactionConflictException.class, conflict.getCause());
    repeating.abort().get();

    var committed = begin();
    ack(committed, consumer, expect(consumer::receive, numbered(0, 4)).subList(0, 3));
    awaitBacklog(4);
    committed.commit().get();
    awaitBacklog(1);
    consumer.close();
    expectOnly(consumer().subscribe()::receive, producer, List.of("m3"));
  }

  @Test
  void txnTimeout() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    var txn = begin(3);
    send(txn, producer, List.of("late"));
    expectOnly(consumer::receive, producer, List.of());
    assertThrows(ExecutionException.class, () -> txn.commit().get());
  }

  @Test
  void txnReadCommitted() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    var committed = begin();
    var aborted = begin();
    publish(producer, List.of("m0"));
    send(committed, producer, List.of("m1"));
    send(aborted, producer, List.of("aborted"));
    publish(producer, List.of("m2"));
    expect(consumer::receive, List.of("m0"));
    aborted.abort().get();
    assertNull(consumer.receive(300, MILLISECONDS));
    committed.commit().get();
    expectOnly(consumer::receive, producer, numbered(1, 3));
    expect(reader(MessageId.earliest).create()::readNext, numbered(0, 3));
  }

  @Test
  void txnAcrossSigkill() throws Exception {
    consumer().subscribe().close();
    var producer = producer().create();
    var committed = begin();
    var aborted = begin();
    var open = begin();
    send(committed, producer, List.of("m0"));
    send(aborted, producer, List.of("aborted"));
    send(open, producer, List.of("m1"));
    committed.commit().get();
    aborted.abort().get();

    restart("SIGKILL");

    var consumer = consumer().subscribe();
    expect(consumer::receive, List.of("m0"));
    assertNull(consumer.receive(300, MILLISECONDS));
    send(open, producer, List.of("m2"));
    open.commit().get();
    expectOnly(consumer::receive, producer, numbered(1, 3));
  }

  /** Moves a few inputs to the output in one transaction. Returns whether any were committed. */
  private boolean step(Consumer<byte[]> input, Producer<byte[]> output) throws Exception {
    var message = input.receive(50, MILLISECONDS);
    if (message == null) {
      return false;
    }
    var txn = client.newTransaction().withTransactionTimeout(STEP_SECONDS, SECONDS).build().get(STEP_SECONDS, SECONDS);
    try {
      for (int taken = 1; message != null; message = taken++ < STEP_SIZE ? input.receive(1, MILLISECONDS) : null) {
        byte[] result = new String(message.getData(), UTF_8).toUpperCase().getBytes(UTF_8);
        output.newMessage(txn).value(result).sendAsync().get(STEP_SECONDS, SECONDS);
        input.acknowledgeAsync(message.getMessageId(), txn).get(STEP_SECONDS, SECONDS);
      }
      txn.commit().get(STEP_SECONDS, SECONDS);
      return true;
    } catch (ExecutionException | TimeoutException failure) {
      txn.abort();
      throw failure;
    }
  }

  @Test
  void txnExactlyOncePipeline() throws Exception {
    ownNamespace();
    // Without it, a send whose receipt was lost is stored twice within its transaction.
    policy("POST", "deduplication", true);
    String outputTopic = "persistent://" + namespace + "/output";
    var results = client.newConsumer().topic(outputTopic).subscriptionName(SUBSCRIPTION);
    results.subscribe().close();
    var output = producer().topic(outputTopic).create();
    var input = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    var feeder = producer().create();
    var commits = new AtomicInteger();
    var done = new AtomicBoolean();
    var worker =
        background(
            () -> {
              while (!done.get()) {
                try {
                  commits.addAndGet(step(input, output) ? 1 : 0);
                } catch (ExecutionException | TimeoutException failure) {
                  input.redeliverUnacknowledgedMessages();
                }
              }
              return null;
            });

    int kills = Integer.parseInt(System.getenv("COMPAT_KILLS"));
    try {
      for (int kill = 0; kill < kills; kill++) {
        publish(feeder, numbered(kill * INPUTS_PER_KILL, (kill + 1) * INPUTS_PER_KILL));
        int before = commits.get();
        eventually("progress", () -> commits.get() > before || stats().required("msgBacklog").asInt() == 0);
        restart("SIGKILL");
      }
      publish(feeder, List.of("last"));
      awaitBacklog(0);
    } finally {
      done.set(true);
      worker.get();
    }

    publish(output, List.of(END));
    var consumer = results.subscribe();
    var got = new ArrayList<String>();
    while (!got.remove(END)) {
      got.addAll(texts(receive(consumer::receive, 1)));
    }
    var inputs = Stream.concat(numbered(0, kills * INPUTS_PER_KILL).stream(), Stream.of("last"));
    assertIterableEquals(sorted(inputs.map(String::toUpperCase).toList()), sorted(got));
  }
}
