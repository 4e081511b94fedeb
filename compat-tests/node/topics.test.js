import assert from 'node:assert/strict';
import {
  END, WEB_URL, eventually, expect, expectOnly, http, numbered, position, publish, range, receive, restart,
  scenario, texts,
} from './support.js';

scenario('non_persistent_topic', async (s) => {
  s.topic = `non-${s.topic}`;
  const producer = await s.producer();
  await publish(producer, ['unheard']);
  const consumer = await s.subscribe();
  await eventually('permits', async () => (await s.stats()).consumers[0].availablePermits > 0);
  for (const text of numbered(0, 10)) {
    await publish(producer, [text]);
    await expect(consumer, [text]);
  }
});

scenario('terminated_across_sigkill', async (s) => {
  await (await s.subscribe()).close();
  const producer = await s.producer();
  const ids = await publish(producer, numbered(0, 5));
  await producer.close();
  assert.equal((await s.admin('POST', 'terminate')).entryId, position(ids.at(-1))[1]);

  await restart('SIGKILL');

  await expect(await s.subscribe(), numbered(0, 5));
  // The client may try again until its time is up.
  s.connect({ operationTimeoutSeconds: 1 });
  await assert.rejects(s.producer(), /TopicTerminated|TimeOut/);
});

scenario('pattern_subscription', async (s) => {
  await s.ownNamespace();
  const matching = [...(await s.partition(2)), `${s.topic}-plain`];
  const other = `persistent://${s.namespace}/other`;
  for (const topic of [other, ...matching]) await publish(await s.producer({ topic }), [topic]);
  const consumer = await s.subscribe({ topic: undefined, topicsPattern: `${s.topic}.*` });
  assert.deepEqual(texts(await receive(consumer, 3)).sort(), matching);
  s.topic = other;
  assert.deepEqual(await s.admin('GET', 'subscriptions'), []);
});

scenario('pattern_finds_new_topics', async (s) => {
  await s.ownNamespace();
  await publish(await s.producer(), ['m0']);
  const consumer = await s.subscribe({ topic: undefined, topicsPattern: `${s.topic}.*` });
  await expect(consumer, ['m0']);
  s.topic += '-new';
  await expectOnly(consumer, await s.producer(), []);
});

scenario('partitions_added', async (s) => {
  await s.partition(2);
  const consumer = await s.subscribe();
  const producer = await s.producer({ messageRoutingMode: 'RoundRobinDistribution' });
  await s.admin('POST', 'partitions', 4);
  const seen = new Set();
  await eventually('messages by way of 4 partitions', async () => {
    const [message] = await expectOnly(consumer, producer, []);
    return seen.add(message.getTopicName()).size === 4;
  });
});

scenario('unload_under_load', async (s) => {
  const consumer = await s.subscribe({ receiverQueueSize: 10 });
  const producer = await s.producer();
  for (const start of range(0, 60, 20)) {
    await publish(producer, numbered(start, start + 20));
    await s.admin('PUT', 'unload');
  }
  await publish(producer, [END]);
  // Unacked messages come again.
  const seen = new Set();
  while (!seen.has(END)) seen.add(...texts(await receive(consumer, 1)));
  assert.deepEqual([...seen], [...numbered(0, 60), END]);
});

scenario('advertised_listener', async (s) => {
  const consumer = await s.subscribe();
  s.connect({ listenerName: 'relayed' });
  await expectOnly(consumer, await s.producer(), []);
  // On loopback the client is sent through its service URL, so only a refusal shows.
  s.connect({ listenerName: 'unknown', operationTimeoutSeconds: 1 });
  await assert.rejects(s.producer(), /Failed to create producer/);
});

scenario('legacy_topic_name', async (s) => {
  const namespace = `public/standalone/${s.name}`;
  await http('PUT', `${WEB_URL}/admin/namespaces/${namespace}`);
  s.topic = `persistent://${namespace}/topic`;
  const consumer = await s.subscribe();
  await publish(await s.producer(), ['m0']);
  s.connect({ serviceUrl: WEB_URL });
  await expectOnly(consumer, await s.producer(), ['m0']);
});
