// A topic's page.

import { admin, get, path } from './api.js';
import { crumbs, paged } from './browse.js';
import { bytes, card, change, count, faint, figures, h, heading, link, problem, rate, table, tabs, time } from './dom.js';
import { messages } from './messages.js';
import { grants, policies } from './policies.js';
import { subscriptions } from './subscriptions.js';

function summary(stats) {
  const backlog = Object.values(stats.subscriptions).reduce((sum, it) => sum + it.msgBacklog, 0);
  return figures({
    In: rate(stats.msgRateIn),
    Out: rate(stats.msgRateOut),
    'Bytes in': `${bytes(stats.msgThroughputIn)}/s`,
    Backlog: count(backlog),
    Stored: bytes(stats.storageSize),
    Offloaded: bytes(stats.offloadedStorageSize),
  });
}

function clients(stats) {
  const producer = (it) => [it.producerName, it.address, it.clientVersion, it.accessMode, rate(it.msgRateIn), bytes(it.averageMsgSize)];
  const replicator = ([name, it]) => [name, it.connected ? h('span.good', {}, 'connected') : h('span.bad', {}, 'not connected'),
    rate(it.msgRateOut), count(it.replicationBacklog), `${it.replicationDelayInSeconds} s`];
  const replicators = Object.entries(stats.replication ?? {});
  return [
    card('Producers', table(['Name', 'Address', 'Client', 'Access', 'Rate', 'Message size'], stats.publishers.map(producer))),
    replicators.length > 0 && card('Replication', table(['To', 'State', 'Rate', 'Backlog', 'Delay'], replicators.map(replicator))),
  ];
}

async function ledgers(page, own) {
  const [internals, status] = await Promise.all([get(`${own.base}/internalStats`), get(`${own.base}/offload`)]);
  const byId = new Map(internals.ledgers.map((it) => [String(it.ledgerId), it]));
  const tier = (it) => (it.offloaded ? (it.bookkeeperDeleted ? 'cold storage' : 'bookies and cold storage') : 'bookies');
  const row = (it) => [link(it.ledgerId, page.parts, { tab: 'messages', from: `${it.ledgerId}:0` }), tier(it), count(it.entries), bytes(it.size), time(it.timestamp)];
  const offload = change(page, 'Offload', {
    title: 'Offload the closed ledgers',
    text: 'They are copied to cold storage, and leave the bookies after the deletion lag.',
    run: () => admin('PUT', `${own.base}/offload`, { ledgerId: internals.ledgers.at(-1)?.ledgerId ?? 0, entryId: 0, partitionIndex: -1 }),
  });
  const draw = (ids) => table(['Ledger', 'Tier', 'Entries', 'Size', 'Closed'], ids.map((it) => row(byId.get(it))));
  return [status.lastError ? problem(`Offloading: ${status.lastError}`) : null, paged(page, 'Ledgers', [...byId.keys()].reverse(), draw, offload)];
}

export async function topic(page) {
  const [, domain, tenant, namespace, name] = page.parts;
  const base = path`${domain}/${tenant}/${namespace}/${name}`;
  const { partitions } = await get(`${base}/partitions`);
  const own = { base, domain, tenant, namespace, name, partitions };
  const activity = async () => {
    const stats = await get(partitions ? `${base}/partitioned-stats?perPartition=false` : `${base}/stats`);
    return [summary(stats), subscriptions(page, own, stats), clients(stats)];
  };
  const partition = (it) => [link(it, [...page.parts.slice(0, -1), it])];
  const all = { Activity: () => page.live(activity), Messages: () => messages(page, own) };
  if (partitions) {
    const names = Array.from({ length: partitions }, (_, at) => `${name}-partition-${at}`);
    all.Partitions = () => paged(page, 'Partitions', names, (shown) => table(['Partition'], shown.map(partition)));
  } else if (domain === 'persistent') {
    all.Ledgers = () => ledgers(page, own);
  }
  const buttons = [
    domain === 'persistent' && link('Query', ['sql'], { q: `SELECT * FROM "${tenant}/${namespace}"."${name.replaceAll('"', '""')}" LIMIT 100` }),
    change(page, 'Unload', { title: `Unload ${name}`, text: 'Its clients are disconnected, and connect again.', run: () => admin('PUT', `${base}/unload`) }),
    change(page, 'Delete', {
      title: `Delete ${name}`,
      text: 'Its messages and subscriptions are deleted for good.',
      fields: { force: { label: 'Even if clients are connected', type: 'checkbox' } },
      danger: true,
      run: (it) => admin('DELETE', `${base}${partitions ? '/partitions' : ''}?force=${it.force}`),
      next: ['topics', tenant, namespace],
    }),
  ];
  return [
    heading([crumbs([tenant, namespace]), faint(' / '), name], buttons),
    await tabs(page, { ...all, Policies: () => policies(page, base, true), Grants: () => grants(page, base) }),
  ];
}
