import assert from 'node:assert/strict';
import Pulsar from 'pulsar-client';
import { eventually, expect, expectOnly, numbered, publish, scenario } from './support.js';

scenario('reader_from_earliest', async (s) => {
  const producer = await s.producer();
  await publish(producer, numbered(0, 10));
  const reader = await s.reader(Pulsar.MessageId.earliest());
  await expectOnly(reader, producer, numbered(0, 10));
  await reader.close();
  await eventually(
    "the reader's subscription to go",
    async () => (await s.admin('GET', 'subscriptions')).length === 0,
  );
});

scenario('reader_from_latest', async (s) => {
  const producer = await s.producer();
  await publish(producer, numbered(0, 10));
  const reader = await s.reader(Pulsar.MessageId.latest());
  assert.equal(reader.hasNext(), false);
  await expectOnly(reader, producer, []);
});

scenario('reader_from_id', async (s) => {
  const producer = await s.producer();
  const ids = await publish(producer, numbered(0, 10));
  await expectOnly(await s.reader(ids[4]), producer, numbered(5, 10));
});

scenario('reader_from_inside_batch', async (s) => {
  const producer = await s.batchingProducer();
  const ids = await publish(producer, numbered(0, 30));
  await expectOnly(await s.reader(ids[13]), producer, numbered(14, 30));
});

scenario('reader_has_message_available', async (s) => {
  const reader = await s.reader(Pulsar.MessageId.earliest());
  assert.equal(reader.hasNext(), false);
  for (const producer of [await s.producer(), await s.batchingProducer()]) {
    await publish(producer, numbered(0, 5));
    for (const text of numbered(0, 5)) {
      assert.equal(reader.hasNext(), true);
      await expect(reader, [text]);
    }
    assert.equal(reader.hasNext(), false);
  }
});
