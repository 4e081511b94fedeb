package geminga.compat;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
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

  private boolean startsWithFirstMessage() throws Exception {
    try (var reader = reader(MessageId.earliest).create()) {
      return texts(receive(reader::readNext, 1)).contains("m0");
    }
  }

  private static Map<String, Integer> keep(int limit) {
    return Map.of("retentionTimeInMinutes", limit, "retentionSizeInMB", limit);
  }

  private static Map<String, Object> quota(String policy) {
    return Map.of("limitSize", 2000, "limitTime", -1, "policy", policy);
  }

  @Test
  void retention() throws Exception {
    policy("POST", "retention", keep(-1));
    for (String text : numbered(0, 2)) {
      try (var consumer = consumer().subscribe();
          var producer = producer().create()) {
        publish(producer, List.of(text));
        ackEvery(1, consumer, expect(consumer::receive, List.of(text)));
        awaitBacklog(0);
      }
      // Space is given back a ledger at a time, and an unload ends the ledger.
      admin("PUT", "unload", "");
    }
    publish(producer().create(), List.of(END));
    // Longer than the broker's pause between checks.
    Thread.sleep(1500);
    assertTrue(startsWithFirstMessage());
    admin("POST", "retention", json(keep(0)));
    eventually("m0 to go", () -> !startsWithFirstMessage());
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
    try (var producer = producer().create()) {
      publish(producer, numbered(0, 200));
    }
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
}
