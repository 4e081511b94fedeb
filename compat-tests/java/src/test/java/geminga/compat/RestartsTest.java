package geminga.compat;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertIterableEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.LinkedHashSet;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.apache.pulsar.client.api.MessageId;
import org.junit.jupiter.api.Test;

class RestartsTest extends Scenario {
  private static final int BURST = 20;
  private static final int MOST_MESSAGES = 20_000;

  private void surviveRestartUnderLoad(String signal) throws Exception {
    // The small queue leaves most messages with the broker, so they must come from its disk.
    var consumer = consumer().receiverQueueSize(10).subscribe();
    var producer = producer().sendTimeout(0, SECONDS).create();
    int confirmed = 100;
    publish(producer, numbered(0, confirmed));
    var seen = new LinkedHashSet<>(texts(expect(consumer::receive, numbered(0, 50))));

    var restarting =
        new FutureTask<Void>(
            () -> {
              restart(signal);
              return null;
            });
    new Thread(restarting).start();
    for (; !restarting.isDone() && confirmed < MOST_MESSAGES; confirmed += BURST) {
      publish(producer, numbered(confirmed, confirmed + BURST));
    }
    restarting.get();
    publish(producer, List.of(END));

    // Unacked messages come again, and a send whose receipt was lost is stored twice.
    while (!seen.remove(END)) {
      seen.addAll(texts(receive(consumer::receive, 1)));
    }
    assertIterableEquals(numbered(0, confirmed), seen);
  }

  @Test
  void restartSigtermUnderLoad() throws Exception {
    surviveRestartUnderLoad("SIGTERM");
  }

  @Test
  void clusterBrokerKilledUnderLoad() throws Exception {
    surviveRestartUnderLoad("broker");
  }

  @Test
  void clusterBookieKilledUnderLoad() throws Exception {
    surviveRestartUnderLoad("bookie");
  }

  @Test
  void clusterZookeeperKilledUnderLoad() throws Exception {
    surviveRestartUnderLoad("zookeeper");
  }

  @Test
  void clusterGrownUnderLoad() throws Exception {
    surviveRestartUnderLoad("growth");
  }

  @Test
  void restartSigkillUnderLoad() throws Exception {
    surviveRestartUnderLoad("SIGKILL");
  }

  @Test
  void restartKeepsAcksAndLog() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    publish(producer, numbered(0, 20));
    ackEvery(2, consumer, expect(consumer::receive, numbered(0, 20)));
    awaitBacklog(10);
    consumer.close();
    producer.close();

    restart("SIGTERM");

    var reader = reader(MessageId.earliest).create();
    assertTrue(reader.hasMessageAvailable());
    expect(reader::readNext, numbered(0, 20));
    assertFalse(reader.hasMessageAvailable());
    expectOnly(consumer().subscribe()::receive, producer().create(), numbered(1, 20, 2));
  }

  @Test
  void restartSigkillKeepsConfirmedAcks() throws Exception {
    var consumer = consumer().isAckReceiptEnabled(true).acknowledgmentGroupTime(0, SECONDS).subscribe();
    var producer = producer().sendTimeout(0, SECONDS).create();
    publish(producer, numbered(0, 20));
    ackEvery(2, consumer, expect(consumer::receive, numbered(0, 20)));

    restart("SIGKILL");

    expectOnly(consumer::receive, producer, numbered(1, 20, 2));
  }
}
