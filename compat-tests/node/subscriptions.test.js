import assert from 'node:assert/strict';
import {
  SUBSCRIPTION, ackEverySecond, expect, expectOnly, gather, numbered, publish, receive, scenario,
  texts,
} from './support.js';

const failover = (s, consumerName) => s.subscribe({ subscriptionType: 'Failover', consumerName });
const shared = (s, options) => s.subscribe({ subscriptionType: 'Shared', ...options });

scenario('initial_position', async (s) => {
  const producer = await s.producer();
  await publish(producer, numbered(0, 5));
  const early = await s.subscribe({ subscription: 'early' });
  const late = await s.subscribe({ subscription: 'late', subscriptionInitialPosition: 'Latest' });
  await publish(producer, numbered(5, 10));
  await expect(early, numbered(0, 10));
  await expect(late, numbered(5, 10));
  // The position counts only when the subscription is created.
  await late.close();
  await expectOnly(await s.subscribe({ subscription: 'late' }), producer, numbered(5, 10));
});

scenario('unsubscribe', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  await publish(producer, numbered(0, 5));
  assert.deepEqual(await s.admin('GET', 'subscriptions'), [SUBSCRIPTION]);
  await consumer.unsubscribe();
  assert.deepEqual(await s.admin('GET', 'subscriptions'), []);
  await expectOnly(await s.subscribe({ subscriptionInitialPosition: 'Latest' }), producer, []);
});

scenario('exclusive_refuses_second_consumer', async (s) => {
  const first = await s.subscribe();
  const producer = await s.producer();
  for (const subscriptionType of ['Exclusive', 'Shared']) {
    await assert.rejects(s.subscribe({ subscriptionType }), /ConsumerBusy/);
  }
  await publish(producer, numbered(0, 5));
  await expect(first, numbered(0, 5));
  await first.close();
  await expectOnly(await s.subscribe(), producer, numbered(0, 5));
});

scenario('failover_standby_takes_over', async (s) => {
  const consumers = [await failover(s, 'a'), await failover(s, 'b')];
  const producer = await s.producer();
  await publish(producer, numbered(0, 10));
  const shares = await gather(consumers, 10, { ack: false });
  // Which one is active depends on a hash of the topic's name.
  const active = shares[0].length > 0 ? 0 : 1;
  assert.deepEqual(texts(shares[active]), numbered(0, 10));
  await consumers[active].acknowledgeCumulative(shares[active][4]);
  await s.awaitBacklog(5);
  await consumers[active].close();
  await expectOnly(consumers[1 - active], producer, numbered(5, 10));
});

scenario('failover_spreads_partitions', async (s) => {
  const partitions = await s.partition(4);
  const b = await failover(s, 'b');
  const a = await failover(s, 'a');
  for (const [index, topic] of partitions.entries()) {
    await publish(await s.producer({ topic }), [`m${index}`]);
  }
  assert.deepEqual(texts(await receive(a, 2)).sort(), ['m0', 'm2']);
  assert.deepEqual(texts(await receive(b, 2)).sort(), ['m1', 'm3']);
  await a.close();
  assert.deepEqual(texts(await receive(b, 2)).sort(), ['m0', 'm2']);
});

scenario('shared_spreads_messages', async (s) => {
  const consumers = await Promise.all([1, 2, 3].map(() => shared(s, { receiverQueueSize: 10 })));
  await publish(await s.producer(), numbered(0, 300));
  const shares = await gather(consumers, 300);
  assert.deepEqual(texts(shares.flat()).sort(), numbered(0, 300).sort());
  for (const share of shares) assert.ok(share.length >= 10, `one consumer got ${share.length}`);
  await s.awaitBacklog(0);
});

scenario('shared_redelivers_when_consumer_leaves', async (s) => {
  const leaver = await shared(s);
  const producer = await s.producer();
  await publish(producer, numbered(0, 10));
  await ackEverySecond(leaver, await expect(leaver, numbered(0, 10)));
  await s.awaitBacklog(5);
  const stayer = await shared(s);
  await leaver.close();
  await expectOnly(stayer, producer, numbered(1, 10, 2));
});

scenario('shared_idle_consumer_starves_nobody', async (s) => {
  const idle = await shared(s, { receiverQueueSize: 5 });
  const worker = await shared(s, { receiverQueueSize: 5 });
  const producer = await s.batchingProducer({ batchingMaxMessages: 50 });
  await publish(producer, numbered(0, 1000));
  // The idle consumer may overdraw its permits by one batch and no more.
  const messages = await receive(worker, 950);
  await idle.close();
  messages.push(...(await receive(worker, 50)));
  assert.deepEqual(texts(messages).sort(), numbered(0, 1000).sort());
  await expectOnly(worker, producer, []);
});
