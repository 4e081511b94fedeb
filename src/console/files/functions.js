// Functions and their instances.

import { call, get, namespaces, path, request } from './api.js';
import { actions, ask, brief, button, card, change, count, faint, h, heading, link, notify, problem, table, time } from './dom.js';

const baseOf = ([tenant, namespace, name]) => path`admin/v3/functions/${tenant}/${namespace}/${name}`;
const total = (status, key) => status.instances.reduce((sum, it) => sum + it.status[key], 0);
const running = (status) => h(status.numRunning === status.numInstances ? 'span.good' : 'span.warn', {}, `${status.numRunning} of ${status.numInstances}`);

async function list(spaces) {
  const named = async (space) => (await call('GET', `admin/v3/functions/${space.split('/').map(encodeURIComponent).join('/')}`)).map((it) => [...space.split('/'), it]);
  const row = async (parts) => {
    const status = await call('GET', `${baseOf(parts)}/status`);
    return [link(parts.join('/'), ['functions', ...parts]), running(status), ...['numSuccessfullyProcessed', 'numUserExceptions', 'numRestarts'].map((it) => count(total(status, it)))];
  };
  const rows = await Promise.all((await Promise.all(spaces.map(named))).flat().map(row));
  return card('Functions', table(['Function', 'Running', 'Processed', 'Exceptions', 'Restarts'], rows, 'None is deployed'));
}

async function instances(base) {
  const status = await call('GET', `${base}/status`);
  const row = ({ instanceId, status: it }) => [String(instanceId), it.workerId, it.running ? h('span.good', {}, 'running') : h('span.warn', {}, it.error || 'stopped'),
    count(it.numSuccessfullyProcessed), `${brief(it.averageLatency)} ms`, count(it.numRestarts), time(it.lastInvocationTime)];
  const faults = status.instances.flatMap((it) => [...it.status.latestUserExceptions, ...it.status.latestSystemExceptions]);
  faults.sort((a, b) => b.timestampMs - a.timestampMs);
  return [
    card('Instances', table(['Instance', 'Worker', 'State', 'Processed', 'Latency', 'Restarts', 'Last call'], status.instances.map(row))),
    card('Latest exceptions', table(['When', 'What'], faults.map((it) => [time(it.timestampMs), h('pre', {}, it.exceptionString)]))),
  ];
}

async function one(page, parts) {
  const [base, name] = [baseOf(parts), parts.join('/')];
  const config = await call('GET', base);
  const order = (label) => change(page, label, { title: `${label} ${name}`, run: () => call('POST', `${base}/${label.toLowerCase()}`) });
  const run = async ({ data }) => {
    const body = new FormData();
    body.append('data', data);
    notify(`It returned: ${await (await request('POST', `${base}/trigger`, { body })).text()}`);
  };
  const trigger = button('Trigger', () => ask({ title: `Trigger ${name}`, verb: 'Send', fields: { data: { label: 'Input', type: 'textarea' } }, run }));
  const remove = change(page, 'Delete', { title: `Delete ${name}`, text: 'Its code and state are deleted for good.', danger: true, run: () => call('DELETE', base), next: ['functions'] });
  return [
    heading([link('Functions', ['functions']), faint(' / '), name], actions(trigger, ['Start', 'Stop', 'Restart'].map(order), remove)),
    await page.live(() => instances(base)),
    card('Configuration', h('pre', {}, JSON.stringify(config, null, 2))),
  ];
}

export async function functions(page) {
  if (page.parts.length > 3) return one(page, page.parts.slice(1));
  const refusal = await get('worker/cluster').then(() => null, (error) => error);
  if (refusal) return [heading('Functions'), refusal.status === 501 ? card('Functions are off', faint(refusal.message)) : problem(refusal)];
  const spaces = (await namespaces()).filter((it) => it.split('/').length === 2);
  return [heading('Functions'), await page.live(() => list(spaces))];
}
