package geminga.compat;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.ProducerBlockedQuotaExceededError;
import org.apache.pulsar.client.api.PulsarClientException.ProducerBlockedQuotaExceededException;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class PoliciesTest extends Scenario {
  @BeforeEach
  void isolate() throws Exception {
    ownNamespace();
  }

  private String oldest() throws Exception {
    try (var reader = reader(MessageId.earliest).create()) {
      return texts(receive(reader::readNext, 1)).get(0);
    }
  }

  private static Map<String, Integer> keep(int minutes, int megabytes) {
    return Map.of("retentionTimeInMinutes", minutes, "retentionSizeInMB", megabytes);
  }

  private static Map<String, Object> quota(String policy) {
    return Map.of("limitSize", 2000, "limitTime", -1, "policy", policy);
  }

  private void publishOnce(List<String> texts) throws Exception {
    try (var producer = producer().create()) {
      publish(producer, texts);
    }
  }

  private void fillConsumedLedgers(Map<String, Integer> retention, List<List<String>> ledgers) throws Exception {
    policy("POST", "retention", retention);
    consumer().subscribe().close();
    for (var ledger : ledgers) {
      publishOnce(ledger);
      // Space is given back a ledger at a time, and an unload ends the ledger.
      admin("PUT", "unload", "");
    }
    try (var consumer = consumer().subscribe()) {
      ackEvery(1, consumer, expect(consumer::receive, ledgers.stream().flatMap(List::stream).toList()));
      awaitBacklog(0);
    }
    publish(producer().create(), List.of(END));
  }

  private static void takesAMinute(long startNanos, String what, Callable<Boolean> condition) throws Exception {
    SECONDS.sleep(45);
    eventually(what, condition);
    assertTrue(System.nanoTime() - startNanos >= SECONDS.toNanos(60));
  }

  @Test
  void retention() throws Exception {
    fillConsumedLedgers(keep(-1, -1), List.of(List.of("m0"), List.of("m1")));
    // Longer than the broker's pause between checks.
    Thread.sleep(1500);
    assertEquals("m0", oldest());
    admin("POST", "retention", json(keep(0, 0)));
    eventually("m0 to go", () -> !oldest().equals("m0"));
    expect(consumer().subscribe()::receive, List.of(END));
  }

  @Test
  void retentionBySize() throws Exception {
    fillConsumedLedgers(keep(-1, 1), numbered(0, 4).stream().map(text -> List.of(text, "x".repeat(600_000))).toList());
    // The fewest ledgers that hold a megabyte stay.
    eventually("two ledgers to go", () -> oldest().equals("m2"));
    Thread.sleep(1500);
    assertEquals("m2", oldest());
  }

  @Test
  void retentionByTime() throws Exception {
    long start = System.nanoTime();
    fillConsumedLedgers(keep(1, -1), List.of(List.of("m0"), List.of("m1")));
    takesAMinute(start, "m0 to go", () -> !oldest().equals("m0"));
    expect(consumer().subscribe()::receive, List.of(END));
  }

  @Test
  void messageTtl() throws Exception {
    consumer().subscribe().close();
    var producer = producer().create();
    publish(producer, numbered(0, 10));
    Thread.sleep(1100);
    awaitBacklog(10);
    policy("POST", "messageTTL", 1);
    awaitBacklog(0);
    expectOnly(consumer().subscribe()::receive, producer, List.of());
  }

  private PulsarClientException creationFailure() {
    try {
      producer().create().close();
      return null;
    } catch (PulsarClientException failure) {
      return failure;
    }
  }

  private void blocksUntilDrained(String policy, Class<? extends Exception> error) throws Exception {
    topic += policy;
    var consumer = consumer().subscribe();
    publishOnce(numbered(0, 200));
    admin("POST", "backlogQuota", json(quota(policy)));
    // The client tries again until its time is up.
    use(newClient().operationTimeout(1, SECONDS));
    eventually("a refusal", () -> error.isInstance(creationFailure()));
    use(newClient());
    consumer.acknowledgeCumulative(expect(consumer::receive, numbered(0, 200)).get(199));
    eventually("room", () -> !refused(error, producer()::create));
    expectOnly(consumer::receive, producer().create(), List.of());
  }

  @Test
  void backlogQuotaBlocksProducers() throws Exception {
    blocksUntilDrained("producer_exception", ProducerBlockedQuotaExceededException.class);
    blocksUntilDrained("producer_request_hold", ProducerBlockedQuotaExceededError.class);
  }

  @Test
  void backlogQuotaEvicts() throws Exception {
    policy("POST", "backlogQuota", quota("consumer_backlog_eviction"));
    consumer().subscribe().close();
    publish(producer().create(), numbered(0, 200));
    eventually("eviction", () -> stats().required("msgBacklog").asInt() < 100);
    var consumer = consumer().subscribe();
    int first = Integer.parseInt(texts(receive(consumer::receive, 1)).get(0).substring(1));
    assertTrue(100 < first && first < 199, "the backlog starts at " + first);
    expect(consumer::receive, numbered(first + 1, 200));
  }

  @Test
  void backlogQuotaByAge() throws Exception {
    String route = "backlogQuota?backlogQuotaType=message_age";
    consumer().subscribe().close();
    publishOnce(numbered(0, 10));
    // Pulsar takes a backlog's age from its ledger's end.
    admin("PUT", "unload", "");
    policy("POST", route, Map.of("limitTime", 1, "policy", "producer_exception"));
    use(newClient().operationTimeout(1, SECONDS));
    eventually("a refusal", () -> creationFailure() instanceof ProducerBlockedQuotaExceededException);
    use(newClient());
    var consumer = consumer().subscribe();
    ackEvery(1, consumer, expect(consumer::receive, numbered(0, 10)));
    eventually("room", () -> !refused(ProducerBlockedQuotaExceededException.class, producer()::create));
  }

  @Test
  void subscriptionExpiry() throws Exception {
    policy("POST", "subscriptionExpirationTime", 1);
    var consumer = consumer().subscribe();
    long start = System.nanoTime();
    consumer().subscriptionName("left").subscribe().close();
    takesAMinute(start, "expiry", () -> !subscriptions().contains("left"));
    expectOnly(consumer::receive, producer().create(), List.of());
  }

  @Test
  void inactiveTopicDeleted() throws Exception {
    String kept = topic;
    consumer().subscribe().close();
    publishOnce(List.of("m0"));
    topic += "-idle";
    publishOnce(List.of("m0"));
    policy(
        "POST",
        "inactiveTopicPolicies",
        Map.of(
            "inactiveTopicDeleteMode", "delete_when_no_subscriptions",
            "maxInactiveDurationSeconds", 1,
            "deleteWhileInactive", true));
    String list = "namespaces/" + namespace + "/topics";
    eventually("deletion", () -> json(rest("GET", list, "")).equals(json(List.of(kept))));
    expectOnly(consumer().subscribe()::receive, producer().create(), List.of());
    topic = kept;
    expect(consumer().subscribe()::receive, List.of("m0"));
  }
}
