import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { gather, keyed, publish, receive, scenario, secretPath, texts } from './support.js';

async function subscribeEveryType(s, options) {
  const subscriptions = {};
  for (const type of ['Exclusive', 'Failover', 'Shared', 'KeyShared']) {
    const subscribe = () => s.subscribe({ subscription: type, subscriptionType: type, ...options });
    subscriptions[type] = [await subscribe(), ...(type === 'Exclusive' ? [] : [await subscribe()])];
  }
  return subscriptions;
}

async function expectOnEach(s, subscriptions, wanted) {
  for (const [name, consumers] of Object.entries(subscriptions)) {
    const got = texts((await gather(consumers, wanted.length)).flat());
    assert.ok(isDeepStrictEqual(got.sort(), wanted.toSorted()), `${name} got ${got.map((text) => text.slice(0, 9))}`);
    await s.awaitBacklog(0, name);
  }
}

scenario('chunks_on_every_subscription_type', async (s) => {
  const subscriptions = await subscribeEveryType(s);
  const wanted = keyed('k', 2, 0, 1).map((text) => text + '0123456'.repeat(800_000));
  await Promise.all(wanted.map(async (text) => publish(await s.producer({ chunkingEnabled: true }), [text])));
  await expectOnEach(s, subscriptions, wanted);
});

scenario('encryption_on_every_subscription_type', async (s) => {
  const subscriptions = await subscribeEveryType(s, { privateKeyPath: secretPath('message.key') });
  const keyless = await s.subscribe({ cryptoFailureAction: 'CONSUME' });
  const encrypting = { encryptionKey: 'key', publicKeyPath: secretPath('message.pub') };
  const wanted = keyed('secret', 10, 0, 3);
  await publish(await s.producer(encrypting), wanted.slice(0, 10));
  await publish(await s.batchingProducer(encrypting), wanted.slice(10));
  await expectOnEach(s, subscriptions, wanted);
  assert.doesNotMatch(texts(await receive(keyless, 1))[0], /secret/);
});
