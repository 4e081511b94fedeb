// Browsing, tailing and publishing.

import { call, get, path } from './api.js';
import { ask, button, card, faint, fill, h, notify, problem, table, time } from './dom.js';

const ENTRIES = 25;
const TAIL_MS = 500;
const TAIL_ROWS = 200;
const text = (value) => (typeof value === 'string' ? value : JSON.stringify(value));

function row(message) {
  const properties = Object.entries(message.properties ?? {}).map(([key, value]) => `${key}=${value}`);
  return [
    message.batchIndex == null ? message.id : `${message.id}:${message.batchIndex}`,
    time(message.publishTime),
    message.key == null ? '' : text(message.key),
    [message.value !== undefined && h('pre', {}, text(message.value)), message.error && h('span.warn', {}, message.error)],
    h('pre.faint', {}, properties.join('\n')),
  ];
}

const base64 = (value) => btoa(Array.from(new TextEncoder().encode(value), (it) => String.fromCharCode(it)).join(''));

/** With the topic's own schema, so that its consumers can read the message. */
async function publish(own, partition, { key, payload, properties }) {
  const schema = await get(path`schemas/${own.tenant}/${own.namespace}/${own.name.replace(/-partition-\d+$/, '')}/schema`).catch((error) => {
    if (error.status !== 404) throw error;
    return { type: 'BYTES', data: '' };
  });
  const pairs = properties.split('\n').filter(Boolean).map((it) => [it.split('=')[0], it.split('=').slice(1).join('=')]);
  const { messagePublishResults: [result] } = await call('POST', `topics/${own.base}${own.partitions ? `/partitions/${partition}` : ''}`, {
    producerName: 'console',
    valueSchema: JSON.stringify({ type: schema.type, schema: base64(schema.data), properties: schema.properties ?? {} }),
    messages: [{ key: key || undefined, payload, properties: Object.fromEntries(pairs) }],
  });
  if (result.errorCode) throw new Error(result.errorMsg);
  notify(`Published as ${result.messageId}`);
}

export async function messages(page, own) {
  const body = h('div');
  const partition = h('input', { type: 'number', min: 0, max: own.partitions - 1, value: page.query.get('partition') ?? 0, 'aria-label': 'Partition', onchange: () => turn({}) });
  const read = (place) => {
    const name = own.partitions ? `${own.name}-partition-${partition.value}` : own.name;
    return call('GET', `${path`geminga/v1/messages/${own.tenant}/${own.namespace}/${name}`}?${new URLSearchParams({ entries: ENTRIES, ...place })}`);
  };
  let shown = { messages: [] };
  // Counts the changes of view, so that an answer to an earlier one is dropped.
  let view = 0;
  const draw = () => fill(body, table(['Id', 'Published', 'Key', 'Value', 'Properties'], shown.messages.map(row).reverse(), 'No messages here'));

  async function turn(place) {
    const mine = ++view;
    tail.ariaPressed = 'false';
    try {
      const found = await read(place);
      if (mine !== view) return;
      if (!found.messages.length && shown.messages.length && (place.from || place.before)) {
        notify('There are no more');
        return;
      }
      shown = found;
      page.remember('from', (place.from || place.before) && shown.first);
      page.remember('partition', own.partitions && partition.value);
      draw();
    } catch (error) {
      fill(body, problem(error));
    }
  }

  async function follow() {
    if (tail.ariaPressed === 'true') return turn({});
    await turn({});
    const mine = view;
    tail.ariaPressed = 'true';
    while (mine === view && !page.signal.aborted) {
      let more = await read({ from: shown.next, entries: TAIL_ROWS });
      // A busy topic outruns any page, so the tail jumps to its end.
      if (more.messages.length >= TAIL_ROWS) more = await read({ entries: TAIL_ROWS });
      if (mine === view && more.messages.length) {
        shown = { ...more, messages: [...shown.messages, ...more.messages].slice(-TAIL_ROWS) };
        shown.first = shown.messages[0].id;
        draw();
      }
      await new Promise((resolve) => setTimeout(resolve, TAIL_MS));
    }
    return undefined;
  }

  const isStored = own.domain === 'persistent';
  const tail = button('Live tail', () => follow().catch((error) => {
    tail.ariaPressed = 'false';
    throw error;
  }));
  const compose = button('Publish', () => ask({
    title: `Publish to ${own.name}`,
    verb: 'Publish',
    fields: {
      key: { label: 'Key', optional: true },
      payload: { label: 'Value: text, or JSON if the schema has fields', type: 'textarea' },
      properties: { label: 'Properties, one name=value to a line', type: 'textarea' },
    },
    run: async (message) => {
      await publish(own, partition.value, message);
      if (isStored && tail.ariaPressed !== 'true') await turn({});
    },
  }), 'primary');
  if (!isStored) return card('Messages', faint('A non-persistent topic keeps no messages.'), compose);
  await turn(page.query.has('from') ? { from: page.query.get('from') } : {});
  return card('Messages', body,
    own.partitions > 0 && h('label', {}, 'Partition ', partition),
    button('Oldest', () => turn({ from: 'earliest' })),
    button('Older', () => turn(shown.first ? { before: shown.first } : {})),
    button('Newer', () => turn(shown.next ? { from: shown.next } : {})),
    button('Newest', () => turn({})),
    tail, compose);
}
