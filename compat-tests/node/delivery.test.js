import assert from 'node:assert/strict';
import {
  ackEverySecond, eventually, expect, expectOnly, numbered, publish, range, receive, restart, scenario, texts,
} from './support.js';

const SHARED = { subscriptionType: 'Shared' };

/** Sends one message that is due in an hour, and one for each delay. Returns when those are due. */
async function sendDelayed(s, delaysMs) {
  const producer = await s.producer();
  await producer.send({ data: Buffer.from('distant'), partitionKey: 'distant', deliverAfter: 3_600_000 });
  const due = new Map(delaysMs.map((delay) => [`after${delay}`, Date.now() + delay]));
  for (const [text, deliverAt] of due) await producer.send({ data: Buffer.from(text), partitionKey: text, deliverAt });
  await producer.close();
  return due;
}

async function expectOnlyWhenDue(s, consumer, due) {
  while (due.size > 0) {
    const [text] = texts(await receive(consumer, 1));
    assert.ok(Date.now() >= due.get(text), `${text} came early`);
    due.delete(text);
  }
  await expectOnly(consumer, await s.producer(), []);
}

scenario('delayed_never_early', async (s) => {
  for (const subscriptionType of ['Shared', 'KeyShared']) {
    s.topic += subscriptionType;
    await expectOnlyWhenDue(s, await s.subscribe({ subscriptionType }), await sendDelayed(s, [700, 400, -1000]));
  }
});

scenario('delayed_across_sigkill', async (s) => {
  const consumer = await s.subscribe(SHARED);
  const due = await sendDelayed(s, [2000, -1000]);
  await consumer.close();

  await restart('SIGKILL');

  await expectOnlyWhenDue(s, await s.subscribe(SHARED), due);
});

scenario('dead_letter_topic', async (s) => {
  const deadLetterTopic = `${s.topic}-dead`;
  const deadLetterPolicy = { deadLetterTopic, maxRedeliverCount: 2, initialSubscriptionName: 'audit' };
  const consumer = await s.subscribe({ ...SHARED, nAckRedeliverTimeoutMs: 100, deadLetterPolicy });
  const producer = await s.producer();
  await publish(producer, ['poison']);
  for (const count of range(0, 3)) {
    const [message] = await expect(consumer, ['poison']);
    assert.equal(message.getRedeliveryCount(), count);
    consumer.negativeAcknowledge(message);
  }
  await s.awaitBacklog(0);
  await expectOnly(consumer, producer, []);
  // Only a subscription that was there before the letter can get it from the latest position.
  const latest = { subscriptionInitialPosition: 'Latest' };
  const audit = await s.subscribe({ topic: deadLetterTopic, subscription: 'audit', ...latest });
  assert.equal((await expect(audit, ['poison']))[0].getProperties().REAL_TOPIC, s.topic);
});

scenario('consumer_stats', async (s) => {
  const consumer = await s.subscribe({ ...SHARED, consumerName: 'worker', properties: { team: 'a' } });
  await publish(await s.producer(), numbered(0, 10));
  await ackEverySecond(consumer, await expect(consumer, numbered(0, 10)));
  await eventually('5 unacked', async () => (await s.stats()).consumers[0].unackedMessages === 5);
  const [stats] = (await s.stats()).consumers;
  assert.deepEqual([stats.consumerName, stats.metadata, stats.msgOutCounter], ['worker', { team: 'a' }, 10]);
});
