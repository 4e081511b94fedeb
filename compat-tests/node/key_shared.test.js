import assert from 'node:assert/strict';
import { byKey, expect, gather, keyed, publish, receive, scenario, texts } from './support.js';

function join(s, consumerName, options) {
  return s.subscribe({ subscriptionType: 'KeyShared', consumerName, ...options });
}

function joinSticky(s, name, start, end) {
  return join(s, name, { keySharedPolicy: { keyShareMode: 'Sticky', stickyRanges: [{ start, end }] } });
}

scenario('key_shared_auto_split', async (s) => {
  const consumers = [await join(s, 'a'), await join(s, 'b'), await join(s, 'c')];
  const sent = keyed('k', 60, 0, 5);
  await publish(await s.producer(), sent);
  const shares = (await gather(consumers, sent.length)).map((share) => byKey(texts(share)));
  for (const share of shares) assert.notDeepEqual(share, {});
  assert.equal(shares.flatMap(Object.keys).length, 60);
  assert.deepEqual(Object.assign({}, ...shares), byKey(sent));
  await s.awaitBacklog(0);
});

scenario('key_shared_joiner_waits_only_for_moved_keys', async (s) => {
  const holder = await join(s, 'a');
  const producer = await s.producer();
  await publish(producer, keyed('old', 40, 0, 1));
  const held = await expect(holder, keyed('old', 40, 0, 1));
  const joiner = await join(s, 'b');
  const fresh = keyed('new', 40, 0, 1);
  const later = [...keyed('old', 40, 1, 2), ...fresh];
  await publish(producer, later);

  // The new keys were published last, so they show that the moved keys were passed over.
  const [atHolder, atJoiner] = [[], []];
  while (!fresh.every((text) => atHolder.includes(text) || atJoiner.includes(text))) {
    const [first, second] = await gather([holder, joiner], 1);
    atHolder.push(...texts(first));
    atJoiner.push(...texts(second));
  }
  assert.notDeepEqual(atJoiner, []);
  assert.deepEqual(atJoiner.filter((text) => text.startsWith('old')), []);

  for (const message of held) await holder.acknowledge(message);
  const moved = texts(await receive(joiner, later.length - atHolder.length - atJoiner.length));
  assert.notDeepEqual(moved, []);
  assert.deepEqual([...atHolder, ...atJoiner, ...moved].sort(), later.sort());
});

scenario('key_shared_leaver_hands_over_in_order', async (s) => {
  const leaver = await join(s, 'a');
  const producer = await s.producer();
  await publish(producer, keyed('k', 10, 0, 3));
  await expect(leaver, keyed('k', 10, 0, 3));
  const stayer = await join(s, 'b', { receiverQueueSize: 1 });
  await publish(producer, keyed('k', 10, 3, 6));
  await leaver.close();
  const [share] = await gather([stayer], 60);
  assert.deepEqual(byKey(texts(share)), byKey(keyed('k', 10, 0, 6)));
  await s.awaitBacklog(0);
});

scenario('key_shared_sticky_ranges', async (s) => {
  // Murmur3 slots: fig 27435, plum 43995, pear 54653, hello 64071. Both ends are inclusive.
  const low = await joinSticky(s, 'low', 0, 43995);
  const high = await joinSticky(s, 'high', 54653, 65535);
  await assert.rejects(joinSticky(s, 'overlap', 43995, 50000), /ConsumerAssignError/);
  const producer = await s.producer();
  await publish(producer, ['fig:0', 'pear:0', 'plum:0', 'hello:0']);
  await producer.send({ data: Buffer.from('ordered'), partitionKey: 'fig', orderingKey: 'hello' });
  await publish(producer, ['fig:1', 'pear:1']);
  await expect(low, ['fig:0', 'plum:0', 'fig:1']);
  await expect(high, ['pear:0', 'hello:0', 'ordered', 'pear:1']);
});
