import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import {
  BATCH_SIZE, SUBSCRIPTION, WEB_URL, byKey, connect, expect, expectOnly, keyOf, keyed, numbered,
  position, publish, range, receive, scenario, texts, tick,
} from './support.js';

const positionsOf = (messages) => messages.map((message) => position(message.getMessageId()));

scenario('pipelined_sends_keep_order', async (s) => {
  const consumer = await s.subscribe({ receiverQueueSize: 50 });
  const producer = await s.producer();
  const positions = (await publish(producer, numbered(0, 1000))).map(position);
  assert.deepEqual(positions, positions.toSorted((a, b) => a[0] - b[0] || a[1] - b[1]));
  assert.equal(new Set(positions.map(String)).size, 1000);
  const messages = await expectOnly(consumer, producer, numbered(0, 1000));
  assert.deepEqual(positionsOf(messages.slice(0, -1)), positions);
});

scenario('batching', async (s) => {
  // A queue smaller than a batch must not stall.
  const consumer = await s.subscribe({ receiverQueueSize: 3 });
  const producer = await s.batchingProducer();
  const positions = (await publish(producer, numbered(0, 25))).map(position);
  assert.deepEqual(positions.map(([, , index]) => index), range(0, 25).map((n) => n % BATCH_SIZE));
  assert.equal(new Set(positions.map(([ledger, entry]) => `${ledger}:${entry}`)).size, 3);
  const messages = await expectOnly(consumer, producer, numbered(0, 25));
  assert.deepEqual(positionsOf(messages.slice(0, -1)), positions);
});

scenario('every_compression', async (s) => {
  const consumer = await s.subscribe();
  for (const compressionType of ['LZ4', 'Zlib', 'ZSTD', 'SNAPPY']) {
    for (const create of ['producer', 'batchingProducer']) {
      const sent = numbered(0, 15).map((text) => `${compressionType} ${text} `.repeat(200));
      await publish(await s[create]({ compressionType }), sent);
      await expect(consumer, sent);
    }
  }
  await expectOnly(consumer, await s.producer(), []);
});

scenario('message_metadata', async (s) => {
  const consumer = await s.subscribe();
  const data = Buffer.from(range(0, 256));
  const properties = { colour: 'grün', empty: '' };
  const eventTimestamp = 1_600_000_000_123;
  for (const create of ['producer', 'batchingProducer']) {
    const producer = await s[create]({ producerName: create });
    const before = await tick();
    await Promise.all([
      producer.send({ data, properties, eventTimestamp, partitionKey: 'ключ', orderingKey: 'order' }),
      publish(producer, ['']),
    ]);
    const after = await tick();
    const [full, bare] = await receive(consumer, 2);
    assert.deepEqual(full.getData(), data);
    assert.deepEqual({ ...full.getProperties() }, properties);
    assert.deepEqual([full.getPartitionKey(), full.getOrderingKey()], ['ключ', 'order']);
    assert.equal(full.getEventTimestamp(), eventTimestamp);
    assert.ok(before < full.getPublishTimestamp() && full.getPublishTimestamp() < after);
    assert.deepEqual([full.getProducerName(), full.getTopicName()], [create, s.topic]);
    assert.deepEqual(texts([bare]), ['']);
    assert.deepEqual([Object.keys(bare.getProperties()), bare.getEventTimestamp()], [[], 0]);
  }
});

scenario('large_message', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  const data = randomBytes(5_200_000);
  await producer.send({ data });
  await assert.rejects(producer.send({ data: Buffer.alloc(5_300_000) }), /MessageTooBig/);
  const [message] = await receive(consumer, 1);
  assert.ok(message.getData().equals(data), 'the payload changed');
  await expectOnly(consumer, producer, []);
});

scenario('partitions_keep_key_order', async (s) => {
  const partitions = await s.partition(4);
  assert.deepEqual(await s.client.getPartitionsForTopic(s.topic), partitions);
  const consumer = await s.subscribe();
  const sent = keyed('k', 40, 0, 5);
  await publish(await s.producer(), sent);
  const messages = await receive(consumer, sent.length);
  assert.deepEqual(byKey(texts(messages)), byKey(sent));
  const homes = messages.map((message) => message.getTopicName());
  assert.equal(new Set(texts(messages).map((text, n) => `${keyOf(text)} ${homes[n]}`)).size, 40);
  assert.deepEqual(new Set(homes), new Set(partitions));
  assert.equal((await s.admin('GET', 'partitioned-stats')).msgInCounter, sent.length);
});

scenario('http_lookup', async (s) => {
  const partitions = await s.partition(2);
  const client = connect(WEB_URL);
  try {
    assert.deepEqual(await client.getPartitionsForTopic(s.topic), partitions);
    for (const topic of [s.topic, `${s.topic}-plain`]) {
      const consumer = await client.subscribe({ topic, subscription: SUBSCRIPTION });
      const producer = await client.createProducer({ topic });
      const sent = keyed('k', 10, 0, 2);
      await publish(producer, sent);
      assert.deepEqual(byKey(texts(await receive(consumer, sent.length))), byKey(sent));
      await producer.close();
    }
  } finally {
    await client.close();
  }
});
