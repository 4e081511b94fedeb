package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Schema;
import org.junit.jupiter.api.Test;

class CompactionTest extends Scenario {
  private String status() throws Exception {
    return admin("GET", "compaction", "").required("status").asText();
  }

  /** Leaves k1:3 to k4:3 in the compacted log, and k1:4 after it. */
  private void fillAndCompact() throws Exception {
    consumer().subscribe().close();
    try (var producer = producer().create();
        var batching = batchingProducer().compressionType(CompressionType.LZ4).create()) {
      publish(producer, keyed("k", 5, 0, 2));
      publish(batching, keyed("k", 5, 2, 4));
      producer.newMessage().key("k0").value(null).send();
      // Pulsar compacts only what is readable, which can lag the receipts on a new topic.
      try (var consumer = consumer().subscribe()) {
        receive(consumer::receive, 21);
      }
      admin("PUT", "compaction", "");
      eventually("compaction", () -> !status().equals("RUNNING"));
      assertEquals("SUCCESS", status());
      publish(producer, List.of("k1:4"));
    }
  }

  @Test
  void compactionAcrossSigkill() throws Exception {
    fillAndCompact();

    restart("SIGKILL");

    var wanted = List.of("k1:3", "k2:3", "k3:3", "k4:3", "k1:4");
    var reader = reader(MessageId.earliest).readCompacted(true).create();
    expect(reader::readNext, wanted);
    assertFalse(reader.hasMessageAvailable());
    var compacted = consumer().subscriptionName("compacted").readCompacted(true).subscribe();
    expectOnly(compacted::receive, producer().create(), wanted);
    expect(consumer().subscribe()::receive, keyed("k", 5, 0, 4));
  }

  @Test
  void compactionByThreshold() throws Exception {
    ownNamespace();
    consumer().subscribe().close();
    publish(producer().create(), keyed("k", 1, 0, 20));
    policy("PUT", "compactionThreshold", 100);
    eventually(
        "compaction",
        () -> {
          try (var reader = reader(MessageId.earliest).readCompacted(true).create()) {
            return texts(receive(reader::readNext, 1)).contains("k0:19");
          }
        });
  }

  @Test
  void tableView() throws Exception {
    fillAndCompact();
    try (var view = client.newTableView(Schema.BYTES).topic(topic).create()) {
      var values = view.values().stream().map(value -> new String(value, UTF_8)).toList();
      assertEquals(List.of("k1:4", "k2:3", "k3:3", "k4:3"), sorted(values));
      publish(producer().create(), List.of("k9:0"));
      view.refresh();
      assertEquals("k9:0", new String(view.get("k9"), UTF_8));
    }
  }
}
