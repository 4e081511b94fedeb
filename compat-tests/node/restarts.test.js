import assert from 'node:assert/strict';
import Pulsar from 'pulsar-client';
import {
  END, ackEverySecond, expect, expectOnly, numbered, publish, receive, restart, scenario, texts,
} from './support.js';

const BURST = 20;
const MOST_MESSAGES = 20_000;

async function surviveRestartUnderLoad(s, signal) {
  // The small queue leaves most messages with the broker, so they must come from its disk.
  const consumer = await s.subscribe({ receiverQueueSize: 10 });
  const producer = await s.producer({ sendTimeoutMs: 300_000 });
  let confirmed = 100;
  await publish(producer, numbered(0, confirmed));
  const seen = texts(await expect(consumer, numbered(0, 50)));

  let restarted = false;
  async function load() {
    while (!restarted && confirmed < MOST_MESSAGES) {
      await publish(producer, numbered(confirmed, confirmed + BURST));
      confirmed += BURST;
    }
  }
  await Promise.all([restart(signal).finally(() => (restarted = true)), load()]);
  await publish(producer, [END]);

  // Unacked messages come again, and a send whose receipt was lost is stored twice.
  while (seen.at(-1) !== END) seen.push(...texts(await receive(consumer, 1)));
  assert.deepEqual([...new Set(seen)], [...numbered(0, confirmed), END]);
}

scenario('restart_sigterm_under_load', (s) => surviveRestartUnderLoad(s, 'SIGTERM'));

scenario('restart_sigkill_under_load', (s) => surviveRestartUnderLoad(s, 'SIGKILL'));

scenario('cluster_broker_killed_under_load', (s) => surviveRestartUnderLoad(s, 'broker'));

scenario('cluster_bookie_killed_under_load', (s) => surviveRestartUnderLoad(s, 'bookie'));

scenario('cluster_zookeeper_killed_under_load', (s) => surviveRestartUnderLoad(s, 'zookeeper'));

scenario('cluster_grown_under_load', (s) => surviveRestartUnderLoad(s, 'growth'));

scenario('restart_keeps_acks_and_log', async (s) => {
  const consumer = await s.subscribe();
  const producer = await s.producer();
  await publish(producer, numbered(0, 20));
  await ackEverySecond(consumer, await expect(consumer, numbered(0, 20)));
  await s.awaitBacklog(10);
  await consumer.close();
  await producer.close();

  await restart('SIGTERM');

  const reader = await s.reader(Pulsar.MessageId.earliest());
  assert.equal(reader.hasNext(), true);
  await expect(reader, numbered(0, 20));
  assert.equal(reader.hasNext(), false);
  await expectOnly(await s.subscribe(), await s.producer(), numbered(1, 20, 2));
});
