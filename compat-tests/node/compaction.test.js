import assert from 'node:assert/strict';
import Pulsar from 'pulsar-client';
import {
  eventually, expect, expectOnly, keyed, publish, receive, restart, scenario, texts,
} from './support.js';

function compactedReader(s) {
  return s.reader(Pulsar.MessageId.earliest(), { readCompacted: true });
}

/** The client hands over what compaction removed from a batch, without a payload. */
async function live(source, count) {
  const found = [];
  while (found.length < count) found.push(...texts(await receive(source, 1)).filter(Boolean));
  return found;
}

scenario('compaction_across_sigkill', async (s) => {
  await (await s.subscribe()).close();
  const producer = await s.producer();
  const batching = await s.batchingProducer({ compressionType: 'Zlib' });
  await publish(producer, keyed('k', 5, 0, 2));
  await publish(batching, keyed('k', 5, 2, 4));
  await producer.send({ data: Buffer.alloc(0), partitionKey: 'k0' });
  // Pulsar compacts only what is readable, which can lag the receipts on a new topic.
  const consumer = await s.subscribe();
  await receive(consumer, 21);
  await consumer.close();
  await s.admin('PUT', 'compaction');
  await eventually('compaction', async () => (await s.admin('GET', 'compaction')).status !== 'RUNNING');
  assert.equal((await s.admin('GET', 'compaction')).status, 'SUCCESS');
  await publish(producer, ['k1:4']);
  await producer.close();
  await batching.close();

  await restart('SIGKILL');

  const wanted = ['k1:3', 'k2:3', 'k3:3', 'k4:3', 'k1:4'];
  const reader = await compactedReader(s);
  assert.deepEqual(await live(reader, 5), wanted);
  assert.equal(reader.hasNext(), false);
  const compacted = await s.subscribe({ subscription: 'compacted', readCompacted: true });
  assert.deepEqual(await live(compacted, 5), wanted);
  await expectOnly(compacted, await s.producer(), []);
  await expect(await s.subscribe(), keyed('k', 5, 0, 4));
});

scenario('compaction_by_threshold', async (s) => {
  await s.ownNamespace();
  await (await s.subscribe()).close();
  await publish(await s.producer(), keyed('k', 1, 0, 20));
  await s.policy('PUT', 'compactionThreshold', 100);
  await eventually('compaction', async () => {
    const reader = await compactedReader(s);
    const [first] = texts(await receive(reader, 1));
    await reader.close();
    return first === 'k0:19';
  });
});
