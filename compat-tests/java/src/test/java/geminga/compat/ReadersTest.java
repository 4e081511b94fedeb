package geminga.compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.pulsar.client.api.MessageId;
import org.junit.jupiter.api.Test;

class ReadersTest extends Scenario {
  @Test
  void readerFromEarliest() throws Exception {
    var producer = producer().create();
    publish(producer, numbered(0, 10));
    var reader = reader(MessageId.earliest).create();
    expectOnly(reader::readNext, producer, numbered(0, 10));
    reader.close();
    eventually("the reader's subscription to go", () -> subscriptions().isEmpty());
  }

  @Test
  void readerFromLatest() throws Exception {
    var producer = producer().create();
    publish(producer, numbered(0, 10));
    var reader = reader(MessageId.latest).create();
    assertFalse(reader.hasMessageAvailable());
    expectOnly(reader::readNext, producer, List.of());
  }

  @Test
  void readerFromLatestInclusive() throws Exception {
    var producer = producer().create();
    publish(producer, numbered(0, 10));
    var reader = reader(MessageId.latest).startMessageIdInclusive().create();
    assertTrue(reader.hasMessageAvailable());
    expectOnly(reader::readNext, producer, List.of("m9"));
  }

  @Test
  void readerFromId() throws Exception {
    var producer = producer().create();
    var ids = publish(producer, numbered(0, 10));
    expectOnly(reader(ids.get(4)).create()::readNext, producer, numbered(5, 10));
  }

  @Test
  void readerFromIdInclusive() throws Exception {
    var producer = producer().create();
    var ids = publish(producer, numbered(0, 10));
    expectOnly(reader(ids.get(4)).startMessageIdInclusive().create()::readNext, producer, numbered(4, 10));
  }

  @Test
  void readerFromInsideBatch() throws Exception {
    var producer = batchingProducer().create();
    var ids = publish(producer, numbered(0, 30));
    expect(reader(ids.get(13)).startMessageIdInclusive().create()::readNext, numbered(13, 30));
    expectOnly(reader(ids.get(13)).create()::readNext, producer, numbered(14, 30));
  }

  @Test
  void readerHasMessageAvailable() throws Exception {
    var reader = reader(MessageId.earliest).create();
    assertFalse(reader.hasMessageAvailable());
    for (var builder : List.of(producer(), batchingProducer())) {
      publish(builder.create(), numbered(0, 5));
      for (String text : numbered(0, 5)) {
        assertTrue(reader.hasMessageAvailable());
        expect(reader::readNext, List.of(text));
      }
      assertFalse(reader.hasMessageAvailable());
    }
  }

  @Test
  void lastMessageId() throws Exception {
    var consumer = consumer().subscribe();
    assertEquals(-1, position(consumer.getLastMessageIds().get(0)).get(1));
    for (var builder : List.of(producer(), batchingProducer())) {
      var ids = publish(builder.create(), numbered(0, 5));
      assertEquals(position(ids.get(4)), position(consumer.getLastMessageIds().get(0)));
    }
  }
}
