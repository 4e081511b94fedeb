package geminga.compat;

import static geminga.compat.Broker.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.junit.jupiter.api.Test;

class ProducingTest extends Application {
  @Test
  void recordKeepsItsKeyTimestampAndOffset() throws Exception {
    var member = member();
    long offset = producer.send(new ProducerRecord<>(topic, null, 1234L, "key", "value")).get().offset();
    var record = expect(member, List.of("value")).get(0);
    assertEquals(List.of(topic, "key", 1234L, offset), List.of(record.topic(), record.key(), record.timestamp(), record.offset()));
  }

  @Test
  void compressedBatchArrivesInOrderUnderOneOffset() throws Exception {
    var member = member();
    for (String codec : List.of("gzip", "lz4")) {
      var batching = producer(Map.of("compression.type", codec, "linger.ms", "3600000"));
      numbered(0, 20).forEach(value -> batching.send(new ProducerRecord<>(topic, value)));
      batching.flush();
      assertEquals(1, offsets(expect(member, numbered(0, 20))).stream().distinct().count());
    }
  }

  @Test
  void offsetsRiseAcrossAKillOfTheBroker() throws Exception {
    var before = send(numbered(0, 2));
    Broker.restart("SIGKILL");
    var after = send(numbered(2, 3));
    assertTrue(0 <= before.get(0) && before.get(0) < before.get(1) && before.get(1) < after.get(0), before + " " + after);
  }
}
