// The first page: how the whole cluster is doing.

import { Metrics } from './api.js';
import { LONGEST_MS, chart } from './chart.js';
import { brief, bytes, card, count, figures, h, heading, link, problem, rate, table } from './dom.js';

const BUSIEST = 10;
let points = [];

function record(metrics) {
  const latency = (quantile) => metrics.most('pulsar_broker_publish_latency', { quantile });
  const point = {
    ms: Date.now(),
    in: metrics.sum('pulsar_broker_rate_in'),
    out: metrics.sum('pulsar_broker_rate_out'),
    backlog: metrics.sum('pulsar_broker_msg_backlog'),
    median: latency('0.5'),
    p99: latency('0.99'),
    used: metrics.disk('used'),
    free: metrics.disk('free'),
  };
  points = [...points.filter((it) => it.ms > point.ms - LONGEST_MS), point];
}

function busiest(metrics) {
  const totals = new Map();
  const columns = ['topics_count', 'rate_in', 'rate_out', 'msg_backlog', 'storage_size'];
  columns.forEach((column, at) => {
    for (const { namespace, value } of metrics.all(`pulsar_${column}`)) {
      if (!totals.has(namespace)) totals.set(namespace, columns.map(() => 0));
      totals.get(namespace)[at] += value;
    }
  });
  const rows = [...totals].sort(([, a], [, b]) => b[1] + b[2] - a[1] - a[2] || b[3] - a[3]).slice(0, BUSIEST);
  const formats = [count, rate, rate, count, bytes];
  const row = ([name, values]) => [link(name, ['topics', ...name.split('/')]), ...values.map((it, at) => formats[at](it))];
  return table(['Namespace', 'Loaded topics', 'In', 'Out', 'Backlog', 'Stored'], rows.map(row), 'No topic is in use yet');
}

async function draw() {
  const metrics = await Metrics.read();
  record(metrics);
  const total = (name) => metrics.sum(`pulsar_broker_${name}`);
  const stricken = metrics.all('bookie_SERVER_STATUS').filter((it) => it.value < 1);
  return [
    metrics.silent().map((it) => problem(`Broker ${it} does not answer, so the figures leave it out`)),
    stricken.map((it) => problem(`Bookie ${it.bookie} takes no writes`)),
    figures({
      Brokers: count(metrics.pages.size),
      'Loaded topics': count(total('topics_count')),
      Producers: count(total('producers_count')),
      Consumers: count(total('consumers_count')),
      'Bytes in': `${bytes(total('throughput_in'))}/s`,
      'Bytes out': `${bytes(total('throughput_out'))}/s`,
      Stored: bytes(total('storage_size')),
    }),
    h('div.grid', {},
      chart('Messages', points, { in: 'in', out: 'out' }, rate),
      chart('Backlog', points, { entries: 'backlog' }, brief),
      chart('Publish latency', points, { p99: 'p99', median: 'median' }, (it) => `${brief(it)} ms`),
      chart('Disk', points, { used: 'used', free: 'free' }, bytes)),
    card('Busiest namespaces', busiest(metrics)),
  ];
}

export const overview = async (page) => [heading('Overview'), await page.live(draw)];
