package geminga.compat;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.junit.jupiter.api.Test;

class SeekTest extends Scenario {
  private static final long HOUR_MS = 3_600_000;

  /** Publishes m0 to m9, with m5 the first of a later millisecond. */
  private static long publishApart(Producer<byte[]> producer) throws Exception {
    publish(producer, numbered(0, 5));
    long between = tick();
    publish(producer, numbered(5, 10));
    return between;
  }

  @Test
  void seekById() throws Exception {
    var consumer = consumer().startMessageIdInclusive().subscribe();
    var producer = producer().create();
    var ids = publish(producer, numbered(0, 10));
    consumer.acknowledgeCumulative(expect(consumer::receive, numbered(0, 10)).get(9));
    awaitBacklog(0);
    consumer.seek(ids.get(3));
    expect(consumer::receive, numbered(3, 10));
    consumer.seek(MessageId.earliest);
    expect(consumer::receive, numbered(0, 2));
    consumer.seek(ids.get(8));
    expectOnly(consumer::receive, producer, numbered(8, 10));
  }

  @Test
  void seekInsideBatch() throws Exception {
    var consumer = consumer().startMessageIdInclusive().subscribe();
    var producer = batchingProducer().create();
    publish(producer, numbered(0, 30));
    consumer.seek(expect(consumer::receive, numbered(0, 30)).get(13).getMessageId());
    expectOnly(consumer::receive, producer, numbered(13, 30));
  }

  @Test
  void seekByTime() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    long between = publishApart(producer);
    var messages = expect(consumer::receive, numbered(0, 10));
    consumer.seek(between);
    expect(consumer::receive, numbered(5, 10));
    consumer.seek(between - HOUR_MS);
    expect(consumer::receive, numbered(0, 10));
    consumer.seek(messages.get(5).getPublishTime());
    expectOnly(consumer::receive, producer, numbered(5, 10));
  }

  @Test
  void seekPastEnd() throws Exception {
    var consumer = consumer().subscribe();
    var producer = producer().create();
    long between = publishApart(producer);
    expect(consumer::receive, numbered(0, 10));
    consumer.seek(between + HOUR_MS);
    awaitBacklog(0);
    expectOnly(consumer::receive, producer, List.of());
  }

  @Test
  void seekReaderById() throws Exception {
    var producer = producer().create();
    var ids = publish(producer, numbered(0, 10));
    var reader = reader(MessageId.earliest).startMessageIdInclusive().create();
    expect(reader::readNext, numbered(0, 10));
    reader.seek(ids.get(3));
    assertTrue(reader.hasMessageAvailable());
    expectOnly(reader::readNext, producer, numbered(3, 10));
  }

  @Test
  void seekReaderByTime() throws Exception {
    var producer = producer().create();
    long between = publishApart(producer);
    var reader = reader(MessageId.earliest).create();
    expect(reader::readNext, numbered(0, 10));
    reader.seek(between);
    assertTrue(reader.hasMessageAvailable());
    expectOnly(reader::readNext, producer, numbered(5, 10));
  }

  @Test
  void seekReaderPastEnd() throws Exception {
    var producer = producer().create();
    long between = publishApart(producer);
    var reader = reader(MessageId.earliest).create();
    expect(reader::readNext, numbered(0, 10));
    reader.seek(between + HOUR_MS);
    assertFalse(reader.hasMessageAvailable());
    expectOnly(reader::readNext, producer, List.of());
  }
}
