package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertIterableEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.PulsarClientException.TopicTerminatedException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.junit.jupiter.api.Test;

class TopicsTest extends Scenario {
  @Test
  void nonPersistentTopic() throws Exception {
    topic = "non-" + topic;
    var producer = producer().create();
    publish(producer, List.of("unheard"));
    var consumer = consumer().subscribe();
    eventually("permits", () -> stats().at("/consumers/0/availablePermits").asInt() > 0);
    for (String text : numbered(0, 10)) {
      publish(producer, List.of(text));
      expect(consumer::receive, List.of(text));
    }
  }

  @Test
  void terminatedAcrossSigkill() throws Exception {
    consumer().subscribe().close();
    var producer = producer().create();
    var last = publish(producer, numbered(0, 5)).get(4);
    assertEquals(position(last).get(1), admin("POST", "terminate", "").required("entryId").asLong());
    assertThrows(TopicTerminatedException.class, () -> producer.send(new byte[1]));

    restart("SIGKILL");

    assertTrue(refused(TopicTerminatedException.class, producer()::create));
    var consumer = consumer().subscribe();
    var messages = expect(consumer::receive, numbered(0, 5));
    assertFalse(consumer.hasReachedEndOfTopic());
    ackEvery(1, consumer, messages);
    eventually("the end of the topic", consumer::hasReachedEndOfTopic);
  }

  private Consumer<byte[]> subscribeToPattern(int pollSeconds) throws Exception {
    return client
        .newConsumer()
        .topicsPattern("persistent://" + namespace + "/topic.*")
        .patternAutoDiscoveryPeriod(pollSeconds, SECONDS)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .subscribe();
  }

  @Test
  void patternSubscription() throws Exception {
    ownNamespace();
    var matching = new ArrayList<>(partition(2));
    matching.add(topic + "-plain");
    for (String name : matching) {
      producer().topic(name).create().send(name.getBytes(UTF_8));
    }
    topic = "persistent://" + namespace + "/other";
    publish(producer().create(), List.of("other"));
    assertEquals(matching, sorted(texts(receive(subscribeToPattern(1)::receive, 3))));
    assertEquals(List.of(), subscriptions());
  }

  private void findsNewTopics(int pollSeconds) throws Exception {
    ownNamespace();
    publish(producer().create(), List.of("m0"));
    var consumer = subscribeToPattern(pollSeconds);
    expect(consumer::receive, List.of("m0"));
    topic += "-new";
    expectOnly(consumer::receive, producer().create(), List.of());
    topic += "-partitioned";
    for (String partition : partition(2)) {
      expectOnly(consumer::receive, producer().topic(partition).create(), List.of());
    }
  }

  @Test
  void patternFindsNewTopics() throws Exception {
    findsNewTopics(1);
  }

  @Test
  void patternWatcher() throws Exception {
    findsNewTopics(3600);
  }

  @Test
  void partitionsAdded() throws Exception {
    partition(2);
    var consumer = consumer().autoUpdatePartitionsInterval(1, SECONDS).subscribe();
    var producer = producer().autoUpdatePartitionsInterval(1, SECONDS).create();
    admin("POST", "partitions", "4");
    var seen = new HashSet<String>();
    eventually(
        "messages by way of 4 partitions",
        () -> {
          seen.add(expectOnly(consumer::receive, producer, List.of()).get(0).getTopicName());
          return seen.size() == 4;
        });
  }

  @Test
  void unloadUnderLoad() throws Exception {
    var consumer = consumer().receiverQueueSize(10).subscribe();
    var producer = producer().sendTimeout(0, SECONDS).create();
    for (int start = 0; start < 60; start += 20) {
      publish(producer, numbered(start, start + 20));
      admin("PUT", "unload", "");
    }
    publish(producer, List.of(END));
    // Unacked messages come again.
    var seen = new LinkedHashSet<String>();
    while (!seen.remove(END)) {
      seen.addAll(texts(receive(consumer::receive, 1)));
    }
    assertIterableEquals(numbered(0, 60), seen);
  }

  @Test
  void advertisedListener() throws Exception {
    var consumer = consumer().subscribe();
    use(newClient().listenerName("relayed"));
    producer().create().close();
    // A standalone broker on loopback sends clients through their service URL, except in an HTTP lookup.
    use(clientOf(WEB_URL).listenerName("relayed"));
    expectOnly(consumer::receive, producer().create(), List.of());
    assertEquals("/127.0.0.2", keyOf(admin("GET", "stats", "").at("/publishers/0/address").asText()));
    assertEquals("/127.0.0.1", keyOf(stats().at("/consumers/0/address").asText()));
  }
}
