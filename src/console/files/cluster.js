// Brokers, bundles, bookies and replication.

import { Metrics, admin, get, path } from './api.js';
import { paged } from './browse.js';
import { actions, bytes, card, change, count, faint, h, heading, link, rate, table, tabs } from './dom.js';

async function brokers() {
  const [metrics, leader] = await Promise.all([Metrics.read(), get('brokers/leaderBroker')]);
  const row = (id) => {
    const own = metrics.of(id);
    const total = (name) => own.sum(`pulsar_broker_${name}`);
    const state = own.silent().length ? h('span.bad', {}, 'silent') : h('span.good', {}, id === leader.brokerId ? 'leader' : 'up');
    return [id, state, own.all('pulsar_version_info')[0]?.version, count(total('topics_count')), count(own.sum('pulsar_active_connections')),
      rate(total('rate_in')), rate(total('rate_out')), bytes(own.sum('process_resident_memory_bytes'))];
  };
  return card('Brokers', table(['Broker', 'State', 'Version', 'Topics', 'Connections', 'In', 'Out', 'Memory'], [...metrics.pages.keys()].map(row)));
}

async function bundles(page) {
  const [{ clusterName }, ids] = await Promise.all([get('brokers/configuration/runtime'), get('brokers')]);
  const owned = await Promise.all(ids.map((id) => get(path`brokers/${clusterName}/${id}/ownedNamespaces`)));
  const owners = new Map(owned.flatMap((all, at) => Object.keys(all).map((it) => [it, ids[at]])));
  const row = (name) => {
    const parts = name.split('/');
    const order = (label, verb, text) =>
      change(page, label, { title: `${label} ${name}`, text, run: () => admin('PUT', `namespaces/${parts.map(encodeURIComponent).join('/')}/${verb}`) });
    const namespace = parts.slice(0, -1);
    return [link(namespace.join('/'), ['topics', ...namespace]), parts.at(-1), owners.get(name),
      actions(order('Split', 'split', 'It becomes two bundles.'), order('Unload', 'unload', 'Its clients are disconnected, and connect again.'))];
  };
  return paged(page, 'Bundles', [...owners.keys()].sort(), (names) => table(['Namespace', 'Range', 'Broker', ''], names.map(row)));
}

async function bookies() {
  const [metrics, all, racks] = await Promise.all([Metrics.read(), get('bookies/all'), get('bookies/racks-info')]);
  const row = ({ bookieId: bookie }) => {
    const rack = Object.values(racks).map((it) => it[bookie]?.rack).find(Boolean);
    const status = metrics.all('bookie_SERVER_STATUS', { bookie })[0]?.value;
    if (status === undefined) return [bookie, faint('runs beside no broker'), rack, '', '', ''];
    const state = status > 0 ? h('span.good', {}, 'writable') : h('span.bad', {}, status ? 'stopped' : 'read-only');
    const own = (name) => metrics.sum(name, { bookie });
    return [bookie, state, rack, count(own('bookie_ledgers_count')), bytes(own('geminga_bookie_disk_used_bytes')), bytes(own('geminga_bookie_disk_free_bytes'))];
  };
  const waiting = metrics.most('auditor_NUM_UNDER_REPLICATED_LEDGERS');
  return [
    waiting > 0 && h('p.warn', {}, `${count(waiting)} ledgers wait for a lost copy to be restored`),
    card('Bookies', table(['Bookie', 'State', 'Rack', 'Ledgers', 'Disk used', 'Disk free'], all.bookies.map(row))),
  ];
}

async function replication() {
  const [metrics, names] = await Promise.all([Metrics.read(), get('clusters')]);
  const clusters = await Promise.all(names.map((it) => get(path`clusters/${it}`)));
  const links = new Map(metrics.all('pulsar_replication_backlog').map((it) => [`${it.namespace} ${it.remote_cluster}`, it]));
  const row = ({ namespace, remote_cluster }) => {
    const own = (name) => metrics.sum(`pulsar_replication_${name}`, { namespace, remote_cluster });
    const failing = own('disconnected_count');
    return [link(namespace, ['topics', ...namespace.split('/')]), remote_cluster,
      failing ? h('span.bad', {}, `${count(failing)} failing`) : h('span.good', {}, 'connected'),
      rate(own('rate_out')), rate(own('rate_in')), count(own('backlog'))];
  };
  return [
    card('Replication', table(['Namespace', 'To', 'State', 'Out', 'In', 'Backlog'], [...links.values()].map(row), 'No loaded topic is replicated')),
    card('Clusters', table(['Cluster', 'Admin API', 'Brokers'], clusters.map((it, at) => [names[at], it.serviceUrl ?? it.serviceUrlTls, it.brokerServiceUrl ?? it.brokerServiceUrlTls]))),
  ];
}

export const cluster = async (page) => [
  heading('Cluster'),
  await tabs(page, {
    Brokers: () => page.live(brokers),
    Bundles: () => bundles(page),
    Bookies: () => page.live(bookies),
    Replication: () => page.live(replication),
  }),
];
