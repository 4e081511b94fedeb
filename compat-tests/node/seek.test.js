// This client has no inclusive option, so a seek by id resumes after the message.

import assert from 'node:assert/strict';
import Pulsar from 'pulsar-client';
import { expect, expectOnly, numbered, publish, scenario, tick } from './support.js';

const HOUR_MS = 3_600_000;

/** Publishes m0 to m9, with m5 the first of a later millisecond. */
async function publishApart(producer) {
  await publish(producer, numbered(0, 5));
  const between = await tick();
  await publish(producer, numbered(5, 10));
  return between;
}

scenario('seek_by_id', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  const ids = await publish(producer, numbered(0, 10));
  await consumer.acknowledgeCumulative((await expect(consumer, numbered(0, 10))).at(-1));
  await s.awaitBacklog(0);
  await consumer.seek(ids[3]);
  await expect(consumer, numbered(4, 10));
  await consumer.seek(Pulsar.MessageId.earliest());
  await expect(consumer, numbered(0, 2));
  await consumer.seek(ids[7]);
  await expectOnly(consumer, producer, numbered(8, 10));
});

scenario('seek_inside_batch', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.batchingProducer();
  await publish(producer, numbered(0, 30));
  await consumer.seek((await expect(consumer, numbered(0, 30)))[13].getMessageId());
  await expectOnly(consumer, producer, numbered(14, 30));
});

scenario('seek_by_time', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  const between = await publishApart(producer);
  const messages = await expect(consumer, numbered(0, 10));
  await consumer.seekTimestamp(between);
  await expect(consumer, numbered(5, 10));
  await consumer.seekTimestamp(between - HOUR_MS);
  await expect(consumer, numbered(0, 10));
  await consumer.seekTimestamp(messages[5].getPublishTimestamp());
  await expectOnly(consumer, producer, numbered(5, 10));
});

scenario('seek_past_end', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  const between = await publishApart(producer);
  await expect(consumer, numbered(0, 10));
  await consumer.seekTimestamp(between + HOUR_MS);
  await s.awaitBacklog(0);
  await expectOnly(consumer, producer, []);
});

scenario('seek_reader_by_id', async (s) => {
  const producer = await s.producer();
  const ids = await publish(producer, numbered(0, 10));
  const reader = await s.reader(Pulsar.MessageId.earliest());
  await expect(reader, numbered(0, 10));
  await reader.seek(ids[3]);
  assert.equal(reader.hasNext(), true);
  await expectOnly(reader, producer, numbered(4, 10));
});

scenario('seek_reader_by_time', async (s) => {
  const producer = await s.producer();
  const between = await publishApart(producer);
  const reader = await s.reader(Pulsar.MessageId.earliest());
  await expect(reader, numbered(0, 10));
  await reader.seekTimestamp(between);
  assert.equal(reader.hasNext(), true);
  await expectOnly(reader, producer, numbered(5, 10));
});

scenario('seek_reader_past_end', async (s) => {
  const producer = await s.producer();
  const between = await publishApart(producer);
  const reader = await s.reader(Pulsar.MessageId.earliest());
  await expect(reader, numbered(0, 10));
  await reader.seekTimestamp(between + HOUR_MS);
  assert.equal(reader.hasNext(), false);
  await expectOnly(reader, producer, []);
});
