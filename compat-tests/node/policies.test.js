import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import Pulsar from 'pulsar-client';
import {
  END, eventually, expect, expectOnly, numbered, publish, receive, refused, scenario, texts,
} from './support.js';

async function oldest(s) {
  const reader = await s.reader(Pulsar.MessageId.earliest());
  const [text] = texts(await receive(reader, 1));
  await reader.close();
  return text;
}

function quota(policy) {
  return { limitSize: 2000, limitTime: -1, policy };
}

scenario('retention', async (s) => {
  await s.ownNamespace();
  await s.policy('POST', 'retention', { retentionTimeInMinutes: -1, retentionSizeInMB: -1 });
  for (const text of numbered(0, 2)) {
    const consumer = await s.subscribe();
    const producer = await s.producer();
    await publish(producer, [text]);
    await consumer.acknowledge((await expect(consumer, [text]))[0]);
    await s.awaitBacklog(0);
    await consumer.close();
    await producer.close();
    // Space is given back a ledger at a time, and an unload ends the ledger.
    await s.admin('PUT', 'unload');
  }
  await publish(await s.producer(), [END]);
  // Longer than the broker's pause between checks.
  await sleep(1500);
  assert.equal(await oldest(s), 'm0');
  await s.admin('POST', 'retention', { retentionTimeInMinutes: 0, retentionSizeInMB: 0 });
  await eventually('m0 to go', async () => (await oldest(s)) !== 'm0');
  await expect(await s.subscribe(), [END]);
});

scenario('message_ttl', async (s) => {
  await s.ownNamespace();
  await (await s.subscribe()).close();
  const producer = await s.producer();
  await publish(producer, numbered(0, 10));
  await sleep(1100);
  await s.awaitBacklog(10);
  await s.policy('POST', 'messageTTL', 1);
  await s.awaitBacklog(0);
  await expectOnly(await s.subscribe(), producer, []);
});

scenario('backlog_quota_blocks_producers', async (s) => {
  await s.ownNamespace();
  const errors = {
    producer_exception: 'ProducerBlockedQuotaExceededException',
    producer_request_hold: 'ProducerBlockedQuotaExceededError',
  };
  for (const [policy, error] of Object.entries(errors)) {
    s.topic += policy;
    const consumer = await s.subscribe();
    const producer = await s.producer();
    await publish(producer, numbered(0, 200));
    await producer.close();
    await s.admin('POST', 'backlogQuota', quota(policy));
    await eventually('a refusal', () => refused(error, s.producer()));
    await consumer.acknowledgeCumulative((await expect(consumer, numbered(0, 200))).at(-1));
    await eventually('room', async () => !(await refused(error, s.producer())));
    await expectOnly(consumer, await s.producer(), []);
  }
});

scenario('backlog_quota_evicts', async (s) => {
  await s.ownNamespace();
  await s.policy('POST', 'backlogQuota', quota('consumer_backlog_eviction'));
  await (await s.subscribe()).close();
  await publish(await s.producer(), numbered(0, 200));
  await eventually('eviction', async () => (await s.stats()).msgBacklog < 100);
  const consumer = await s.subscribe();
  const first = Number(texts(await receive(consumer, 1))[0].slice(1));
  assert.ok(100 < first && first < 199, `the backlog starts at ${first}`);
  await expect(consumer, numbered(first + 1, 200));
});
