package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

class DeliveryTest extends Scenario {
  private ConsumerBuilder<byte[]> shared() {
    return consumer().subscriptionType(SubscriptionType.Shared);
  }

  /** Sends one message that is due in an hour, and one for each delay. Returns when those are due. */
  private Map<String, Long> sendDelayed(long... delaysMs) throws Exception {
    var due = new HashMap<String, Long>();
    try (var producer = producer().create()) {
      producer.newMessage().key("distant").value("distant".getBytes(UTF_8)).deliverAfter(1, HOURS).send();
      for (long delay : delaysMs) {
        String text = "after" + delay;
        due.put(text, System.currentTimeMillis() + delay);
        producer.newMessage().key(text).value(text.getBytes(UTF_8)).deliverAt(due.get(text)).send();
      }
    }
    return due;
  }

  private void expectOnlyWhenDue(Consumer<byte[]> consumer, Map<String, Long> due) throws Exception {
    while (!due.isEmpty()) {
      String text = texts(receive(consumer::receive, 1)).get(0);
      assertTrue(System.currentTimeMillis() >= due.getOrDefault(text, Long.MAX_VALUE), text + " came early");
      due.remove(text);
    }
    expectOnly(consumer::receive, producer().create(), List.of());
  }

  @Test
  void delayedNeverEarly() throws Exception {
    for (var type : List.of(SubscriptionType.Shared, SubscriptionType.Key_Shared)) {
      topic += type;
      expectOnlyWhenDue(consumer().subscriptionType(type).subscribe(), sendDelayed(700, 400, -1000));
    }
  }

  @Test
  void delayedAcrossSigkill() throws Exception {
    var consumer = shared().subscribe();
    var due = sendDelayed(2000, -1000);
    consumer.close();

    restart("SIGKILL");

    expectOnlyWhenDue(shared().subscribe(), due);
  }

  private DeadLetterPolicy deadLetters() {
    return DeadLetterPolicy.builder()
        .maxRedeliverCount(2)
        .retryLetterTopic(topic + "-retry")
        .deadLetterTopic(topic + "-dead")
        .initialSubscriptionName("audit")
        .build();
  }

  private void expectDeadLetter() throws Exception {
    // Only a subscription that was there before the letter can get it from the latest position.
    var audit = client.newConsumer().topic(topic + "-dead").subscriptionName("audit").subscribe();
    assertEquals(topic, expect(audit::receive, List.of("poison")).get(0).getProperty("REAL_TOPIC"));
  }

  @Test
  void deadLetterTopic() throws Exception {
    var consumer = shared().negativeAckRedeliveryDelay(100, MILLISECONDS).deadLetterPolicy(deadLetters()).subscribe();
    var producer = producer().create();
    publish(producer, List.of("poison"));
    for (int count = 0; count < 3; count++) {
      var message = expect(consumer::receive, List.of("poison")).get(0);
      assertEquals(count, message.getRedeliveryCount());
      consumer.negativeAcknowledge(message);
    }
    awaitBacklog(0);
    expectOnly(consumer::receive, producer, List.of());
    expectDeadLetter();
  }

  @Test
  void retryTopic() throws Exception {
    var consumer = shared().enableRetry(true).deadLetterPolicy(deadLetters()).subscribe();
    publish(producer().create(), List.of("poison"));
    long due = 0;
    for (int count = 0; count < 3; count++) {
      var message = expect(consumer::receive, List.of("poison")).get(0);
      assertTrue(System.currentTimeMillis() >= due, "the retry came early");
      assertEquals(count == 0 ? topic : topic + "-retry", message.getTopicName());
      due = System.currentTimeMillis() + 200;
      consumer.reconsumeLater(message, 200, MILLISECONDS);
    }
    awaitBacklog(0);
    expectDeadLetter();
  }

  @Test
  void subscriptionPropertiesAcrossSigkill() throws Exception {
    consumer().subscriptionProperties(Map.of("team", "a")).subscribe().close();

    restart("SIGKILL");

    consumer().subscribe();
    assertEquals(json(Map.of("team", "a")), stats().required("subscriptionProperties").toString());
  }

  @Test
  void consumerStats() throws Exception {
    var consumer = shared().consumerName("worker").property("team", "a").subscribe();
    publish(producer().create(), numbered(0, 10));
    ackEvery(3, consumer, expect(consumer::receive, numbered(0, 10)));
    eventually("6 unacked", () -> stats().at("/consumers/0/unackedMessages").asInt() == 6);
    var stats = stats().at("/consumers/0");
    assertEquals("worker", stats.required("consumerName").asText());
    assertEquals("a", stats.at("/metadata/team").asText());
    assertEquals(10, stats.required("msgOutCounter").asInt());
  }

  @Test
  void consumerEpoch() throws Exception {
    var consumer = consumer().receiverQueueSize(50).subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 200));
    // Only the epoch lets the client drop what was on its way when it asked.
    for (int round = 0; round < 5; round++) {
      expect(consumer::receive, numbered(0, 25));
      consumer.redeliverUnacknowledgedMessages();
    }
    expectOnly(consumer::receive, producer, numbered(0, 200));
  }
}
