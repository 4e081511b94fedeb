package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClientException.ProducerBusyException;
import org.apache.pulsar.client.api.PulsarClientException.ProducerFencedException;
import org.junit.jupiter.api.Test;

class AccessTest extends Scenario {
  private ProducerBuilder<byte[]> exclusive() {
    return producer().accessMode(ProducerAccessMode.Exclusive);
  }

  private long topicStat(String name) throws Exception {
    return admin("GET", "stats", "").required(name).asLong();
  }

  @Test
  void accessExclusiveAcrossSigkill() throws Exception {
    consumer().subscribe().close();
    exclusive().create().close();
    var holder = exclusive().sendTimeout(0, SECONDS).create();
    publish(holder, List.of("m0"));
    long epoch = topicStat("topicEpoch");

    restart("SIGKILL");

    publish(holder, List.of("m1"));
    assertTrue(refused(ProducerFencedException.class, exclusive()::create));
    assertTrue(refused(ProducerBusyException.class, producer()::create));
    holder.close();
    var successor = exclusive().create();
    assertTrue(topicStat("topicEpoch") > epoch);
    expectOnly(consumer().subscribe()::receive, successor, numbered(0, 2));
  }

  @Test
  void accessWaitForExclusive() throws Exception {
    var consumer = consumer().subscribe();
    var holder = exclusive().create();
    var waiting = producer().accessMode(ProducerAccessMode.WaitForExclusive).createAsync();
    eventually("a waiter", () -> topicStat("waitingPublishers") == 1);
    publish(holder, List.of("m0"));
    assertFalse(waiting.isDone());
    holder.close();
    expectOnly(consumer::receive, waiting.get(PATIENCE_SECONDS, SECONDS), List.of("m0"));
  }

  @Test
  void accessFencing() throws Exception {
    var consumer = consumer().subscribe();
    var former = exclusive().create();
    publish(former, List.of("m0"));
    use(newClient());
    var holder = producer().accessMode(ProducerAccessMode.ExclusiveWithFencing).create();
    assertThrows(ProducerFencedException.class, () -> former.send("fenced".getBytes(UTF_8)));
    expectOnly(consumer::receive, holder, List.of("m0"));
  }
}
