// 2,500 producers and 2,500 consumers on 100 topics. Each producer sends twice a second, for ten seconds.

import { once } from 'node:events';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';

const WebSocket = createRequire(new URL('../../compat-tests/features/web/', import.meta.url))('ws');
const [PAIRS, TOPICS, SENDS, PAUSE_MS] = [2500, 100, 20, 500];
const latencies = [];

async function open(role, number, rest = '') {
  const topic = `persistent/public/default/t${number % TOPICS}`;
  const socket = new WebSocket(`${process.argv[2].replace('http', 'ws')}/ws/v2/${role}/${topic}${rest}`);
  await once(socket, 'open');
  return socket;
}

async function pair(number) {
  const consumer = await open('consumer', number, '/s?subscriptionType=Shared');
  consumer.on('message', (frame) => {
    const { messageId, payload } = JSON.parse(frame);
    latencies.push(performance.now() - Number(atob(payload)));
    consumer.send(JSON.stringify({ messageId }));
  });
  return open('producer', number);
}

const [began, producers] = [performance.now(), []];
while (producers.length < PAIRS) {
  producers.push(...(await Promise.all(Array.from({ length: TOPICS }, (_, at) => pair(at)))));
}
const opened = performance.now();
await Promise.all(producers.map(async (socket, number) => {
  for (let round = 0; round < SENDS; round++) {
    await sleep(Math.max(0, opened + (1 + round + number / PAIRS) * PAUSE_MS - performance.now()));
    socket.send(JSON.stringify({ payload: btoa(String(performance.now()).padEnd(100)) }));
  }
}));
while (latencies.length < PAIRS * SENDS) await sleep(10);
latencies.sort((a, b) => a - b);
const ms = (share) => Number(latencies[Math.floor(latencies.length * share)].toFixed(1));
console.log(JSON.stringify({ sockets: 2 * PAIRS, openedInMs: Math.round(opened - began), received: latencies.length, p50Ms: ms(0.5), p99Ms: ms(0.99) }));
process.exit();
