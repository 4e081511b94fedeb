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

async function fillConsumedLedgers(s, retentionTimeInMinutes, retentionSizeInMB, ledgers) {
  await s.ownNamespace();
  await s.policy('POST', 'retention', { retentionTimeInMinutes, retentionSizeInMB });
  await (await s.subscribe()).close();
  for (const ledger of ledgers) {
    await publishOnce(s, ledger);
    // Space is given back a ledger at a time, and an unload ends the ledger.
    await s.admin('PUT', 'unload');
  }
  const consumer = await s.subscribe();
  await consumer.acknowledgeCumulative((await expect(consumer, ledgers.flat())).at(-1));
  await s.awaitBacklog(0);
  await consumer.close();
  await publish(await s.producer(), [END]);
}

async function takesAMinute(start, what, condition) {
  await sleep(45_000);
  await eventually(what, condition);
  assert.ok(performance.now() - start >= 60_000);
}

async function publishOnce(s, all, options) {
  const producer = await s.producer(options);
  await publish(producer, all);
  await producer.close();
}

scenario('retention', async (s) => {
  await fillConsumedLedgers(s, -1, -1, [['m0'], ['m1']]);
  // Longer than the broker's pause between checks.
  await sleep(1500);
  assert.equal(await oldest(s), 'm0');
  await s.admin('POST', 'retention', { retentionTimeInMinutes: 0, retentionSizeInMB: 0 });
  await eventually('m0 to go', async () => (await oldest(s)) !== 'm0');
  await expect(await s.subscribe(), [END]);
});

scenario('retention_by_size', async (s) => {
  await fillConsumedLedgers(s, -1, 1, numbered(0, 4).map((text) => [text, 'x'.repeat(600_000)]));
  // The fewest ledgers that hold a megabyte stay.
  await eventually('two ledgers to go', async () => (await oldest(s)) === 'm2');
  await sleep(1500);
  assert.equal(await oldest(s), 'm2');
});

scenario('retention_by_time', async (s) => {
  const start = performance.now();
  await fillConsumedLedgers(s, 1, -1, [['m0'], ['m1']]);
  await takesAMinute(start, 'm0 to go', async () => (await oldest(s)) !== 'm0');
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
    await publishOnce(s, numbered(0, 200));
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

scenario('backlog_quota_by_age', async (s) => {
  await s.ownNamespace();
  const route = 'backlogQuota?backlogQuotaType=message_age';
  const error = 'ProducerBlockedQuotaExceededException';
  await (await s.subscribe()).close();
  await publishOnce(s, numbered(0, 10));
  // Pulsar takes a backlog's age from its ledger's end.
  await s.admin('PUT', 'unload');
  await s.policy('POST', route, { limitTime: 1, policy: 'producer_exception' });
  await eventually('a refusal', () => refused(error, s.producer()));
  const consumer = await s.subscribe();
  await consumer.acknowledgeCumulative((await expect(consumer, numbered(0, 10))).at(-1));
  await eventually('room', async () => !(await refused(error, s.producer())));
});

scenario('subscription_expiry', async (s) => {
  await s.ownNamespace();
  await s.policy('POST', 'subscriptionExpirationTime', 1);
  const consumer = await s.subscribe();
  const start = performance.now();
  await (await s.subscribe({ subscription: 'left' })).close();
  await takesAMinute(start, 'expiry', async () => !(await s.admin('GET', 'subscriptions')).includes('left'));
  await expectOnly(consumer, await s.producer(), []);
});

scenario('inactive_topic_deleted', async (s) => {
  await s.ownNamespace();
  const [kept, idle] = [s.topic, `${s.topic}-idle`];
  await (await s.subscribe()).close();
  for (const topic of [kept, idle]) await publishOnce(s, ['m0'], { topic });
  await s.policy('POST', 'inactiveTopicPolicies', {
    inactiveTopicDeleteMode: 'delete_when_no_subscriptions',
    maxInactiveDurationSeconds: 1,
    deleteWhileInactive: true,
  });
  await eventually('deletion', async () => (await s.policy('GET', 'topics')).join() === kept);
  await expect(await s.subscribe(), ['m0']);
  s.topic = idle;
  await expectOnly(await s.subscribe(), await s.producer(), []);
});
