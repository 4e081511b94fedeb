package geminga.compat;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

class AcksTest extends Scenario {
  private Consumer<byte[]> byIndex() throws Exception {
    return consumer().enableBatchIndexAcknowledgment(true).subscribe();
  }

  @Test
  void ackIndividual() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 20));
    ackEvery(2, consumer, expect(consumer::receive, numbered(0, 20)));
    awaitBacklog(10);
    consumer.close();
    expectOnly(consumer().subscribe()::receive, producer, numbered(1, 20, 2));
  }

  @Test
  void ackCumulative() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 20));
    consumer.acknowledgeCumulative(expect(consumer::receive, numbered(0, 20)).get(11));
    awaitBacklog(8);
    consumer.close();
    expectOnly(consumer().subscribe()::receive, producer, numbered(12, 20));
  }

  @Test
  void ackBatchIndex() throws Exception {
    var first = byIndex();
    // A batch of 100 needs two words of ack set.
    var producer = batchingProducer().batchingMaxMessages(100).create();
    publish(producer, numbered(0, 101));
    ackEvery(2, first, expect(first::receive, numbered(0, 101)));
    awaitBacklog(1);
    first.close();
    var second = byIndex();
    ackEvery(1, second, expectOnly(second::receive, producer, numbered(1, 100, 2)));
    awaitBacklog(0);
  }

  @Test
  void ackCumulativeInsideBatch() throws Exception {
    var consumer = byIndex();
    var producer = batchingProducer().create();
    publish(producer, numbered(0, 30));
    consumer.acknowledgeCumulative(expect(consumer::receive, numbered(0, 30)).get(13));
    awaitBacklog(2);
    consumer.close();
    expectOnly(byIndex()::receive, producer, numbered(14, 30));
  }

  @Test
  void ackReceipts() throws Exception {
    var consumer = consumer().isAckReceiptEnabled(true).subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 20));
    var messages = expect(consumer::receive, numbered(0, 20));
    consumer.acknowledgeCumulative(messages.get(9));
    awaitBacklog(10);
    ackEvery(2, consumer, messages.subList(10, 20));
    awaitBacklog(5);
    consumer.close();
    expectOnly(consumer().subscribe()::receive, producer, numbered(11, 20, 2));
  }

  @Test
  void negativeAckCountsRedeliveries() throws Exception {
    var consumer =
        consumer().subscriptionType(SubscriptionType.Shared).negativeAckRedeliveryDelay(100, MILLISECONDS).subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 3));
    // m2 stays unacked: only the message that was named may come again.
    var messages = expect(consumer::receive, numbered(0, 3));
    consumer.acknowledge(messages.get(0));
    var poison = messages.get(1);
    assertEquals(0, poison.getRedeliveryCount());
    for (int count = 1; count <= 3; count++) {
      consumer.negativeAcknowledge(poison);
      poison = expect(consumer::receive, List.of("m1")).get(0);
      assertEquals(count, poison.getRedeliveryCount());
    }
    expectOnly(consumer::receive, producer, List.of());
  }
}
