package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class DedupTest extends Scenario {
  private static final int BURST = 20;
  private static final int MOST_MESSAGES = 20_000;

  @BeforeEach
  void deduplicate() throws Exception {
    ownNamespace();
    policy("POST", "deduplication", true);
    consumer().subscribe().close();
  }

  /** Sends the first two thirds, and then everything from another producer of the same name. */
  private void sendTwice(ProducerBuilder<byte[]> builder, List<String> wanted) throws Exception {
    for (int count : List.of(wanted.size() * 2 / 3, wanted.size())) {
      try (var producer = builder.producerName("writer").create()) {
        var receipts = new ArrayList<Future<MessageId>>();
        for (int index = 0; index < count; index++) {
          receipts.add(producer.newMessage().sequenceId(index).value(wanted.get(index).getBytes(UTF_8)).sendAsync());
        }
        producer.flush();
        for (var receipt : receipts) {
          receipt.get(PATIENCE_SECONDS, SECONDS);
        }
      }
    }
    expectOnly(consumer().subscribe()::receive, producer().create(), wanted);
  }

  @Test
  void dedupBatches() throws Exception {
    sendTwice(batchingProducer(), numbered(0, 30));
  }

  @Test
  void dedupChunks() throws Exception {
    var wanted = numbered(0, 3).stream().map(text -> text.repeat(200)).toList();
    sendTwice(producer().enableChunking(true).chunkMaxMessageSize(100), wanted);
  }

  @Test
  void dedupAcrossSigkill() throws Exception {
    try (var idle = producer().producerName("idle").create()) {
      idle.newMessage().sequenceId(41).value("first".getBytes(UTF_8)).send();
    }
    var producer = producer().sendTimeout(0, SECONDS).create();

    var restarting =
        background(
            () -> {
              restart("SIGKILL");
              return null;
            });
    int confirmed = 0;
    for (; !restarting.isDone() && confirmed < MOST_MESSAGES; confirmed += BURST) {
      publish(producer, numbered(confirmed, confirmed + BURST));
    }
    restarting.get();

    var idle = producer().producerName("idle").create();
    assertEquals(41, idle.getLastSequenceId());
    idle.newMessage().sequenceId(41).value("repeat".getBytes(UTF_8)).send();
    var consumer = consumer().subscribe();
    expect(consumer::receive, List.of("first"));
    expectOnly(consumer::receive, idle, numbered(0, confirmed));
  }
}
