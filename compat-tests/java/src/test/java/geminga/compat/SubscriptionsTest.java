package geminga.compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

class SubscriptionsTest extends Scenario {
  private Consumer<byte[]> failover(String name) throws Exception {
    return consumer().subscriptionType(SubscriptionType.Failover).consumerName(name).subscribe();
  }

  private ConsumerBuilder<byte[]> shared(int queue) {
    return consumer().subscriptionType(SubscriptionType.Shared).receiverQueueSize(queue);
  }

  private ConsumerBuilder<byte[]> fromLatest() {
    return consumer().subscriptionInitialPosition(SubscriptionInitialPosition.Latest);
  }

  @Test
  void initialPosition() throws Exception {
    var producer = producer().create();
    publish(producer, numbered(0, 5));
    var early = consumer().subscriptionName("early").subscribe();
    var late = fromLatest().subscriptionName("late").subscribe();
    publish(producer, numbered(5, 10));
    expect(early::receive, numbered(0, 10));
    expect(late::receive, numbered(5, 10));
    // The position counts only when the subscription is created.
    late.close();
    expectOnly(consumer().subscriptionName("late").subscribe()::receive, producer, numbered(5, 10));
  }

  @Test
  void unsubscribe() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 5));
    assertEquals(List.of(SUBSCRIPTION), subscriptions());
    consumer.unsubscribe();
    assertEquals(List.of(), subscriptions());
    expectOnly(fromLatest().subscribe()::receive, producer, List.of());
  }

  @Test
  void exclusiveRefusesSecondConsumer() throws Exception {
    var first = consumer().subscribe();
    var producer = producer().create();
    assertThrows(PulsarClientException.ConsumerBusyException.class, consumer()::subscribe);
    assertThrows(PulsarClientException.ConsumerBusyException.class, shared(1000)::subscribe);
    publish(producer, numbered(0, 5));
    expect(first::receive, numbered(0, 5));
    first.close();
    expectOnly(consumer().subscribe()::receive, producer, numbered(0, 5));
  }

  @Test
  void failoverStandbyTakesOver() throws Exception {
    var consumers = List.of(failover("a"), failover("b"));
    var producer = producer().create();
    publish(producer, numbered(0, 10));
    var shares = gather(consumers, 10, false);
    // Which one is active depends on a hash of the topic's name.
    int active = shares.get(0).isEmpty() ? 1 : 0;
    assertEquals(numbered(0, 10), texts(shares.get(active)));
    consumers.get(active).acknowledgeCumulative(shares.get(active).get(4));
    awaitBacklog(5);
    consumers.get(active).close();
    expectOnly(consumers.get(1 - active)::receive, producer, numbered(5, 10));
  }

  @Test
  void failoverSpreadsPartitions() throws Exception {
    var partitions = partition(4);
    var b = failover("b");
    var a = failover("a");
    for (int index = 0; index < partitions.size(); index++) {
      publish(producer().topic(partitions.get(index)).create(), List.of("m" + index));
    }
    assertEquals(List.of("m0", "m2"), sorted(texts(receive(a::receive, 2))));
    assertEquals(List.of("m1", "m3"), sorted(texts(receive(b::receive, 2))));
    a.close();
    assertEquals(List.of("m0", "m2"), sorted(texts(receive(b::receive, 2))));
  }

  @Test
  void sharedSpreadsMessages() throws Exception {
    var consumers = List.of(shared(10).subscribe(), shared(10).subscribe(), shared(10).subscribe());
    publish(producer().create(), numbered(0, 300));
    var all = new ArrayList<String>();
    for (var share : gather(consumers, 300, true)) {
      assertTrue(share.size() >= 10, "one consumer got " + share.size());
      all.addAll(texts(share));
    }
    assertEquals(sorted(numbered(0, 300)), sorted(all));
    awaitBacklog(0);
  }

  @Test
  void sharedRedeliversWhenConsumerLeaves() throws Exception {
    var leaver = shared(1000).subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 10));
    ackEvery(2, leaver, expect(leaver::receive, numbered(0, 10)));
    awaitBacklog(5);
    var stayer = shared(1000).subscribe();
    leaver.close();
    expectOnly(stayer::receive, producer, numbered(1, 10, 2));
  }

  @Test
  void sharedIdleConsumerStarvesNobody() throws Exception {
    var idle = shared(5).subscribe();
    var worker = shared(5).subscribe();
    var producer = batchingProducer().batchingMaxMessages(50).create();
    publish(producer, numbered(0, 1000));
    // The idle consumer may overdraw its permits by one batch and no more.
    var messages = receive(worker::receive, 950);
    idle.close();
    messages.addAll(receive(worker::receive, 50));
    assertEquals(sorted(numbered(0, 1000)), sorted(texts(messages)));
    expectOnly(worker::receive, producer, List.of());
  }

  @Test
  void sharedPriorities() throws Exception {
    var low = shared(100).priorityLevel(1).subscribe();
    var high = shared(5).priorityLevel(0).subscribe();
    eventually(
        "both consumers' permits",
        () -> stats().findValues("availablePermits").stream().mapToInt(JsonNode::asInt).sum() == 105);
    publish(producer().create(), numbered(0, 20));
    // The lower priority gets only what the higher has no room for.
    expect(low::receive, numbered(5, 20));
    expect(high::receive, numbered(0, 5));
  }
}
