import assert from 'node:assert/strict';
import { eventually, expectOnly, numbered, publish, refused, restart, scenario } from './support.js';

const EXCLUSIVE = { accessMode: 'Exclusive' };

scenario('access_exclusive_across_sigkill', async (s) => {
  await (await s.subscribe()).close();
  for (const text of numbered(0, 2)) {
    const holder = await s.producer(EXCLUSIVE);
    assert.ok(await refused('ProducerFenced', s.producer(EXCLUSIVE)));
    assert.ok(await refused('ProducerBusy', s.producer()));
    await publish(holder, [text]);
    await holder.close();
  }
  const { topicEpoch } = await s.admin('GET', 'stats');

  await restart('SIGKILL');

  const holder = await s.producer(EXCLUSIVE);
  assert.ok((await s.admin('GET', 'stats')).topicEpoch > topicEpoch);
  await expectOnly(await s.subscribe(), holder, numbered(0, 2));
});

scenario('access_wait_for_exclusive', async (s) => {
  const consumer = await s.subscribe();
  const holder = await s.producer(EXCLUSIVE);
  let created = false;
  const waiting = s.producer({ accessMode: 'WaitForExclusive' }).finally(() => (created = true));
  await eventually('a waiter', async () => (await s.admin('GET', 'stats')).waitingPublishers === 1);
  await publish(holder, ['m0']);
  assert.equal(created, false);
  await holder.close();
  await expectOnly(consumer, await waiting, ['m0']);
});

scenario('access_fencing', async (s) => {
  const consumer = await s.subscribe();
  const former = await s.producer(EXCLUSIVE);
  await publish(former, ['m0']);
  s.connect();
  const holder = await s.producer({ accessMode: 'ExclusiveWithFencing' });
  await assert.rejects(former.send({ data: Buffer.from('fenced') }), /ProducerFenced/);
  await expectOnly(consumer, holder, ['m0']);
});
