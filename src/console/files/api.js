// Calls to the broker's public API.

export const token = () => sessionStorage.getItem('token');

/** A template whose values become path segments. */
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

export async function request(method, target, { body, signal, relay = 'owner' } = {}) {
  const isForm = body instanceof FormData;
  const headers = { 'Content-Type': 'application/json', 'X-Geminga-Relay': relay };
  if (isForm) delete headers['Content-Type'];
  if (isForm || !relay) delete headers['X-Geminga-Relay'];
  if (token()) headers.Authorization = `Bearer ${token()}`;
  const response = await fetch(target, { method, headers, signal, body: isForm ? body : JSON.stringify(body) });
  if (response.ok) return response;
  const reason = await response.json().then((it) => it.reason, () => null);
  if (response.status === 401) dispatchEvent(new Event('unauthenticated'));
  throw Object.assign(new Error(reason ?? `The broker answered ${response.status}`), { status: response.status });
}

export async function call(method, target, body) {
  const text = await (await request(method, target, { body })).text();
  return text ? JSON.parse(text) : null;
}

export const admin = (method, target, body) => call(method, `admin/v2/${target}`, body);
export const get = (target) => admin('GET', target);

/** For a call that this role may not be allowed. */
export const or = (fallback) => (error) => {
  if (error.status === 403) return fallback;
  throw error;
};

/** The samples of one broker's metrics page, by name, with sums for namespaces in place of topics. */
async function scrape(broker) {
  const text = await (await request('GET', 'metrics?topics=false', { relay: broker })).text();
  const samples = new Map();
  for (const [, name, labels, value] of text.matchAll(/^(\w+)\{(.*)\} (\S+)$/gm)) {
    const sample = Object.fromEntries([...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((it) => it.slice(1)));
    if (!samples.has(name)) samples.set(name, []);
    samples.get(name).push({ ...sample, value: Number(value) || 0 });
  }
  return samples;
}

export class Metrics {
  constructor(pages) {
    this.pages = pages;
  }

  /** Of all brokers, or of this one for a role that may not list them. */
  static async read() {
    const ids = await get('brokers').catch(or([null]));
    const settled = await Promise.allSettled(ids.map(scrape));
    if (settled.every((it) => it.reason)) throw settled[0]?.reason ?? new Error('No broker is running');
    return new Metrics(new Map(ids.map((id, at) => [id, settled[at].value])));
  }

  of = (broker) => new Metrics(new Map([[broker, this.pages.get(broker)]]));
  silent = () => [...this.pages].filter(([, page]) => !page).map(([id]) => id);
  sum = (name, labels) => this.all(name, labels).reduce((sum, it) => sum + it.value, 0);
  most = (name, labels) => this.all(name, labels).reduce((most, it) => Math.max(most, it.value), 0);

  all(name, labels = {}) {
    const fits = (sample) => Object.entries(labels).every(([key, value]) => sample[key] === value);
    return [...this.pages.values()].flatMap((page) => page?.get(name) ?? []).filter(fits);
  }

  /** Of each disk once, though standalone's bookies may share one. */
  disk(kind) {
    const name = `geminga_bookie_disk_${kind}_bytes`;
    return [...this.pages.keys()].reduce((sum, id) => sum + this.of(id).most(name), 0);
  }
}

export async function namespaces() {
  const tenants = await get('tenants');
  return (await Promise.all(tenants.map((it) => get(path`namespaces/${it}`).catch(or([]))))).flat().sort();
}
