import assert from 'node:assert/strict';
import { ackEverySecond, expect, expectOnly, numbered, publish, scenario } from './support.js';

const byIndex = (s) => s.subscribe({ batchIndexAckEnabled: true });

scenario('ack_individual', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  await publish(producer, numbered(0, 20));
  await ackEverySecond(consumer, await expect(consumer, numbered(0, 20)));
  await s.awaitBacklog(10);
  await consumer.close();
  await expectOnly(await s.subscribe(), producer, numbered(1, 20, 2));
});

scenario('ack_cumulative', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  await publish(producer, numbered(0, 20));
  await consumer.acknowledgeCumulative((await expect(consumer, numbered(0, 20)))[11]);
  await s.awaitBacklog(8);
  await consumer.close();
  await expectOnly(await s.subscribe(), producer, numbered(12, 20));
});

scenario('ack_batch_index', async (s) => {
  const first = await byIndex(s);
  // A batch of 100 needs two words of ack set.
  const producer = await s.batchingProducer({ batchingMaxMessages: 100 });
  await publish(producer, numbered(0, 101));
  await ackEverySecond(first, await expect(first, numbered(0, 101)));
  await s.awaitBacklog(1);
  await first.close();
  const second = await byIndex(s);
  for (const message of await expectOnly(second, producer, numbered(1, 100, 2))) {
    await second.acknowledge(message);
  }
  await s.awaitBacklog(0);
});

scenario('ack_cumulative_inside_batch', async (s) => {
  const consumer = await byIndex(s);
  const producer = await s.batchingProducer();
  await publish(producer, numbered(0, 30));
  await consumer.acknowledgeCumulative((await expect(consumer, numbered(0, 30)))[13]);
  await s.awaitBacklog(2);
  await consumer.close();
  await expectOnly(await byIndex(s), producer, numbered(14, 30));
});

scenario('negative_ack_counts_redeliveries', async (s) => {
  const consumer = await s.subscribe({ subscriptionType: 'Shared', nAckRedeliverTimeoutMs: 100 });
  const producer = await s.producer();
  await publish(producer, numbered(0, 3));
  // m2 stays unacked: only the message that was named may come again.
  let [first, poison] = await expect(consumer, numbered(0, 3));
  await consumer.acknowledge(first);
  assert.equal(poison.getRedeliveryCount(), 0);
  for (const count of [1, 2, 3]) {
    consumer.negativeAcknowledge(poison);
    [poison] = await expect(consumer, ['m1']);
    assert.equal(poison.getRedeliveryCount(), count);
  }
  await expectOnly(consumer, producer, []);
});
