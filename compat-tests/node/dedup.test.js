import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { expectOnly, numbered, publish, receive, restart, scenario, texts } from './support.js';

const BURST = 20;
const MOST_MESSAGES = 20_000;

async function deduplicate(s) {
  await s.ownNamespace();
  await s.policy('POST', 'deduplication', true);
  await (await s.subscribe()).close();
}

function sendFrom(first, producer, all) {
  return Promise.all(all.map((text, index) => producer.send({ data: Buffer.from(text), sequenceId: first + index })));
}

/** Sends the first part, and then everything from another producer of the same name. */
async function sendTwice(s, create, part, wanted) {
  await deduplicate(s);
  for (const count of [part, wanted.length]) {
    const producer = await create();
    await sendFrom(0, producer, wanted.slice(0, count));
    await producer.close();
  }
  const consumer = await s.subscribe();
  assert.ok(isDeepStrictEqual(texts(await receive(consumer, wanted.length)), wanted));
  await expectOnly(consumer, await s.producer(), []);
}

scenario('dedup_batches', (s) =>
  sendTwice(s, () => s.batchingProducer({ producerName: 'writer' }), 20, numbered(0, 30)));

scenario('dedup_chunks', (s) => {
  const wanted = ['a', 'b'].map((letter) => letter.repeat(5_500_000));
  return sendTwice(s, () => s.producer({ producerName: 'writer', chunkingEnabled: true }), 1, wanted);
});

scenario('dedup_across_sigkill', async (s) => {
  await deduplicate(s);
  let idle = await s.producer({ producerName: 'idle' });
  await sendFrom(41, idle, ['first']);
  await idle.close();
  const producer = await s.producer({ sendTimeoutMs: 300_000 });

  let confirmed = 0;
  let restarted = false;
  async function load() {
    for (; !restarted && confirmed < MOST_MESSAGES; confirmed += BURST) {
      await publish(producer, numbered(confirmed, confirmed + BURST));
    }
  }
  await Promise.all([restart('SIGKILL').finally(() => (restarted = true)), load()]);

  idle = await s.producer({ producerName: 'idle' });
  await sendFrom(41, idle, ['repeat']);
  // The last message is stored only if the producer was told to go on from 42.
  await expectOnly(await s.subscribe(), idle, ['first', ...numbered(0, confirmed)]);
});
