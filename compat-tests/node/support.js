// What the scenarios share. The other languages have helpers of the same names.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import Pulsar from 'pulsar-client';

const { COMPAT_SERVICE_URL, COMPAT_WEB_URL, COMPAT_CONTROL_URL, COMPAT_ONLY, COMPAT_SKIP } = process.env;
const { COMPAT_SECURE_SERVICE_URL, COMPAT_SECURE_WEB_URL, COMPAT_SECRETS } = process.env;

// Only a failing test waits this long. It covers the clients' longest pause between reconnects.
const PATIENCE_MS = 90_000;
const TEST_LIMIT_MS = 400_000;
export const WEB_URL = COMPAT_WEB_URL;
export const SUBSCRIPTION = 'sub';
export const BATCH_SIZE = 10;
export const END = 'end';

/** Declares a test, which is handed a client and a topic that no other test uses. */
export function scenario(name, body) {
  if (COMPAT_ONLY && !COMPAT_ONLY.split(' ').includes(name)) return;
  if (COMPAT_SKIP?.split(' ').includes(name)) return;
  test(name, { timeout: TEST_LIMIT_MS }, (t) => {
    const s = new Scenario(name);
    t.after(() => Promise.all(s.clients.map((client) => client.close())));
    return body(s);
  });
}

class Scenario {
  #secure;
  clients = [];
  // The addon closes a consumer or producer that is garbage collected.
  #opened = [];

  constructor(name) {
    this.name = `node-${name}-${randomUUID().slice(0, 8)}`;
    this.namespace = 'public/default';
    this.topic = `persistent://${this.namespace}/${this.name}`;
    this.#secure = name.startsWith('secure_');
    if (!this.#secure) this.connect();
  }

  /** Goes on with another client. */
  connect(options) {
    const tls = { tlsTrustCertsFilePath: secretPath('ca.pem'), tlsValidateHostname: true };
    this.client = this.#secure
      ? connect(COMPAT_SECURE_SERVICE_URL, { ...tls, ...options })
      : connect(COMPAT_SERVICE_URL, options);
    this.clients.push(this.client);
  }

  /** Moves to a topic in a new namespace, whose policies touch no other test. */
  ownNamespace() {
    this.namespace = `public/${this.name}`;
    this.topic = `persistent://${this.namespace}/topic`;
    return this.rest('PUT', `namespaces/${this.namespace}`, { replication_clusters: ['standalone'] });
  }

  policy(method, route, body) {
    return this.rest(method, `namespaces/${this.namespace}/${route}`, body);
  }

  rest(method, route, body) {
    if (!this.#secure) return http(method, `${WEB_URL}/admin/v2/${route}`, body);
    const headers = { Authorization: `Bearer ${secret('admin.token')}` };
    return http(method, `${COMPAT_SECURE_WEB_URL}/admin/v2/${route}`, body, headers);
  }

  #keep(opening) {
    this.#opened.push(opening);
    return opening;
  }

  /** Sends each message as its own entry. */
  producer(options) {
    const config = { topic: this.topic, batchingEnabled: false, ...options };
    return this.#keep(this.client.createProducer(config));
  }

  /** Ends a batch only when it is full or flushed. */
  batchingProducer(options) {
    return this.producer({
      batchingEnabled: true,
      batchingMaxMessages: BATCH_SIZE,
      batchingMaxPublishDelayMs: 3_600_000,
      ...options,
    });
  }

  subscribe(options) {
    const config = {
      topic: this.topic,
      subscription: SUBSCRIPTION,
      subscriptionInitialPosition: 'Earliest',
      ...options,
    };
    return this.#keep(this.client.subscribe(config));
  }

  reader(startMessageId, options) {
    return this.#keep(this.client.createReader({ topic: this.topic, startMessageId, ...options }));
  }

  /** Creates the topic with partitions, and returns their names. */
  async partition(count) {
    await this.admin('PUT', 'partitions', count);
    return range(0, count).map((index) => `${this.topic}-partition-${index}`);
  }

  admin(method, route, body) {
    return this.rest(method, `${this.topic.replace('://', '/')}/${route}`, body);
  }

  async stats(subscription = SUBSCRIPTION) {
    return (await this.admin('GET', 'stats')).subscriptions[subscription];
  }

  awaitBacklog(entries, subscription = SUBSCRIPTION) {
    return eventually(`a backlog of ${entries}`, async () => (await this.stats(subscription)).msgBacklog === entries);
  }
}

export function secretPath(name) {
  return `${COMPAT_SECRETS}/${name}`;
}

export function secret(name) {
  return readFileSync(secretPath(name), 'utf8');
}

/** Whether opening a producer or consumer fails with the named error. Any other error is thrown. */
export async function refused(name, opening) {
  try {
    await (await opening).close();
    return false;
  } catch (error) {
    if (error.message.includes(name)) return true;
    throw error;
  }
}

export function connect(serviceUrl, options) {
  return new Pulsar.Client({
    serviceUrl,
    operationTimeoutSeconds: PATIENCE_MS / 1000,
    // At WARN the client logs every receive that times out.
    logLevel: Pulsar.LogLevel.ERROR,
    log: (level, file, line, message) => console.error(message),
    ...options,
  });
}

export async function http(method, url, body, extraHeaders) {
  // A kept connection would be dead after a restart.
  const headers = { 'Content-Type': 'application/json', Connection: 'close', ...extraHeaders };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${url}: ${response.status} ${text}`);
  return JSON.parse(text || 'null');
}

/** Ends the broker with SIGTERM or SIGKILL, and resolves when it is ready again. */
export function restart(signal, controlUrl = COMPAT_CONTROL_URL) {
  return http('POST', `${controlUrl}/restart/${signal}`);
}

export async function eventually(what, condition) {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(performance.now() < deadline, `gave up waiting for ${what}`);
    await sleep(10);
  }
}

/** Returns a time in milliseconds after every earlier publish and before every later one. */
export async function tick() {
  await sleep(3);
  const now = Date.now();
  await sleep(3);
  return now;
}

export function range(start, stop, step = 1) {
  return Array.from({ length: Math.ceil((stop - start) / step) }, (_, n) => start + n * step);
}

export function numbered(start, stop, step = 1) {
  return range(start, stop, step).map((number) => `m${number}`);
}

/** Texts of the form key:round, each round covering every key. */
export function keyed(prefix, keys, firstRound, endRound) {
  return range(firstRound, endRound).flatMap((round) =>
    range(0, keys).map((key) => `${prefix}${key}:${round}`),
  );
}

export function keyOf(text) {
  return text.split(':')[0];
}

export function byKey(all) {
  const groups = {};
  for (const text of all) (groups[keyOf(text)] ??= []).push(text);
  return groups;
}

/** Sends all at once and returns the confirmed ids. A text with a colon is sent with its key. */
export async function publish(producer, all) {
  const receipts = all.map((text) =>
    producer.send({ data: Buffer.from(text), ...(text.includes(':') && { partitionKey: keyOf(text) }) }),
  );
  const [ids] = await Promise.all([Promise.all(receipts), producer.flush()]);
  return ids;
}

/** The next messages of a consumer or reader, not acked. */
export async function receive(source, count) {
  const messages = [];
  while (messages.length < count) {
    messages.push(await (source.readNext ? source.readNext(PATIENCE_MS) : source.receive(PATIENCE_MS)));
  }
  return messages;
}

export function texts(messages) {
  return messages.map((message) => message.getData().toString());
}

/** Asserts what comes next, and returns those messages. */
export async function expect(source, wanted) {
  const messages = [];
  for (const text of wanted) {
    const next = await receive(source, 1);
    const [got] = texts(next);
    assert.equal(got, text, `got ${got}, not ${text}, after [${texts(messages.slice(-10))}]`);
    messages.push(...next);
  }
  return messages;
}

/** Asserts what comes next, and that a message published afterwards follows directly. */
export async function expectOnly(source, producer, wanted) {
  const messages = await expect(source, wanted);
  await publish(producer, [END]);
  return [...messages, ...(await expect(source, [END]))];
}

export async function ackEverySecond(consumer, messages) {
  for (const index of range(0, messages.length, 2)) await consumer.acknowledge(messages[index]);
}

async function poll(consumer) {
  try {
    return await consumer.receive(5);
  } catch (error) {
    if (error.message.includes('TimeOut')) return null;
    throw error;
  }
}

/** Reads in turns until `count` messages or more have come. Returns each consumer's share. */
export async function gather(consumers, count, { ack = true } = {}) {
  const shares = consumers.map(() => []);
  await eventually(`${count} messages`, async () => {
    for (const [index, consumer] of consumers.entries()) {
      for (let taken = 0; taken < BATCH_SIZE; taken++) {
        const message = await poll(consumer);
        if (!message) break;
        shares[index].push(message);
        if (ack) await consumer.acknowledge(message);
      }
    }
    return shares.flat().length >= count;
  });
  return shares;
}

/** The ledger, entry and batch index, which the client shows only as text. */
export function position(id) {
  const [ledger, entry, , batchIndex] = id.toString().match(/-?\d+/g).map(Number);
  return [ledger, entry, batchIndex];
}
