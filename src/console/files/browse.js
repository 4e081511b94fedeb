// Lists of tenants, namespaces and topics.

import { admin, get, or, path } from './api.js';
import { actions, ask, button, card, change, count, faint, fill, h, heading, href, link, table, tabs } from './dom.js';
import { grants, policies } from './policies.js';

const PAGE = 50;
const list = (text) => text.split(',').map((it) => it.trim()).filter(Boolean);

/** A card that searches `names`, and has `draw` show one page of them. */
export function paged(page, title, names, draw, ...buttons) {
  const lowered = names.map((it) => it.toLowerCase());
  const body = h('div');
  const turn = (wanted) => {
    const word = search.value.toLowerCase();
    const found = names.filter((_, at) => lowered[at].includes(word));
    const last = Math.max(0, Math.ceil(found.length / PAGE) - 1);
    const number = Math.max(0, Math.min(wanted, last));
    page.remember('q', search.value);
    page.remember('page', number && number + 1);
    const shown = found.slice(number * PAGE, (number + 1) * PAGE);
    fill(body, draw(shown));
    fill(range, found.length ? `${count(number * PAGE + 1)}–${count(number * PAGE + shown.length)} of ${count(found.length)}` : '');
    [back.disabled, on.disabled, current] = [number === 0, number === last, number];
  };
  let current;
  const search = h('input', { type: 'search', placeholder: 'Search  /', 'aria-label': 'Search', value: page.query.get('q'), oninput: () => turn(0) });
  const [range, back, on] = [faint(''), button('Previous', () => turn(current - 1)), button('Next', () => turn(current + 1))];
  turn(Math.floor(page.query.get('page')) - 1 || 0);
  return card(title, [body, h('p.bar', {}, range, back, on)], search, buttons);
}

export const crumbs = (parts) => [
  link('Tenants', ['topics']),
  parts.map((it, at) => [faint(' / '), link(it, ['topics', ...parts.slice(0, at + 1)])]),
];

async function tenants(page) {
  const names = await get('tenants').catch(or(null));
  if (!names) {
    const run = ({ name }) => (location.hash = href(['topics', ...name.split('/')]));
    const open = () => ask({ title: 'Open', verb: 'Open', fields: { name: { label: 'tenant, or tenant/namespace' } }, run });
    return card('Tenants', faint('Only a super user may list tenants. Open yours by name.'), button('Open', open));
  }
  const create = change(page, 'Create tenant', {
    title: 'Create a tenant',
    fields: {
      name: { label: 'Name' },
      roles: { label: 'Admin roles, separated by commas', optional: true },
      clusters: { label: 'Allowed clusters', value: (await get('clusters')).join(', ') },
    },
    run: (it) => admin('PUT', path`tenants/${it.name}`, { adminRoles: list(it.roles), allowedClusters: list(it.clusters) }),
  });
  const row = (name) => [link(name, ['topics', name]),
    actions(change(page, 'Delete', { title: `Delete tenant ${name}`, text: 'It must have no namespaces.', danger: true, run: () => admin('DELETE', path`tenants/${name}`) }))];
  return [heading('Tenants'), paged(page, 'Tenants', names.sort(), (shown) => table(['Tenant', ''], shown.map(row)), create)];
}

async function namespaces(page, tenant) {
  const names = (await get(path`namespaces/${tenant}`)).map((it) => it.slice(tenant.length + 1)).sort();
  const at = (name) => path`namespaces/${tenant}/${name}`;
  const create = change(page, 'Create namespace', { title: 'Create a namespace', fields: { name: { label: 'Name' } }, run: (it) => admin('PUT', at(it.name)) });
  const row = (name) => (name.includes('/') ? [name, faint('a name with a cluster: use the admin API')] : [link(name, ['topics', tenant, name]),
    actions(change(page, 'Delete', { title: `Delete namespace ${tenant}/${name}`, text: 'It must have no topics.', danger: true, run: () => admin('DELETE', at(name)) }))]);
  return [heading(crumbs([tenant])), paged(page, 'Namespaces', names, (shown) => table(['Namespace', ''], shown.map(row)), create)];
}

async function topics(page, tenant, namespace) {
  const own = path`${tenant}/${namespace}`;
  const lists = await Promise.all([`namespaces/${own}/topics?mode=ALL`, `persistent/${own}/partitioned`, `non-persistent/${own}/partitioned`].map(get));
  const partitioned = new Set([...lists[1], ...lists[2]]);
  const plain = lists[0].filter((it) => !partitioned.has(it.replace(/-partition-\d+$/, '')));
  // Searched by the local name, with a mark that no name can hold.
  const [mark, prefix] = [' \0non-persistent', `://${tenant}/${namespace}/`];
  const names = [...partitioned, ...plain].map((it) => it.slice(it.indexOf(prefix) + prefix.length) + (it.startsWith('non-') ? mark : ''));
  const row = (marked) => {
    const [name, domain] = marked.endsWith(mark) ? [marked.slice(0, -mark.length), 'non-persistent'] : [marked, 'persistent'];
    return [link(name, ['topic', domain, tenant, namespace, name]), domain, partitioned.has(domain + prefix + name) ? 'partitioned' : faint('plain')];
  };
  const create = change(page, 'Create topic', {
    title: 'Create a topic',
    fields: {
      name: { label: 'Name' },
      domain: { label: 'Storage', options: ['persistent', 'non-persistent'] },
      partitions: { label: 'Partitions, or 0 for a plain topic', type: 'number', value: 0 },
    },
    run: (it) => admin('PUT', `${it.domain}/${own}${path`/${it.name}`}${it.partitions ? '/partitions' : ''}`, it.partitions || undefined),
  });
  return paged(page, 'Topics', names.sort(), (shown) => table(['Topic', 'Storage', 'Kind'], shown.map(row)), create);
}

export async function browse(page) {
  const [, tenant, namespace] = page.parts;
  if (!tenant) return tenants(page);
  if (!namespace) return namespaces(page, tenant);
  const base = path`namespaces/${tenant}/${namespace}`;
  return [
    heading(crumbs([tenant, namespace])),
    await tabs(page, {
      Topics: () => topics(page, tenant, namespace),
      Policies: () => policies(page, base, false),
      Grants: () => grants(page, base),
    }),
  ];
}
