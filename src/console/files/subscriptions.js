// A topic's subscriptions, with what holds each up.

import { admin, path } from './api.js';
import { actions, card, change, count, faint, h, rate, table } from './dom.js';

const SCOPES = { Subscription: 'subscription', Topic: 'topic', ResourceGroup: 'resource group', Broker: 'broker' };
const MAX_CONSUMERS = 20;
/** A rate limit counts as the cause for this long after it last held messages back. */
const THROTTLED_MS = 10_000;
const throttles = new Map();

function limitsReached(key, stats) {
  return Object.keys(SCOPES).filter((scope) => {
    const events = stats[`dispatchThrottledMsgEventsBy${scope}Limit`] + stats[`dispatchThrottledBytesEventsBy${scope}Limit`];
    const seen = throttles.get(`${key} ${scope}`) ?? { events: 0, ms: 0 };
    if (events > seen.events) throttles.set(`${key} ${scope}`, Object.assign(seen, { events, ms: Date.now() }));
    return Date.now() - seen.ms < THROTTLED_MS;
  });
}

function reasons(key, stats) {
  const { consumers } = stats;
  const limits = limitsReached(key, stats);
  if (!stats.msgBacklog) return [];
  const names = (all) => all.slice(0, 3).map((it) => it.consumerName).join(', ');
  const blocked = consumers.filter((it) => it.blockedConsumerOnUnackedMsgs);
  const active = consumers.filter((it) => !stats.activeConsumerName || it.consumerName === stats.activeConsumerName);
  return [
    !consumers.length && 'No consumer is connected.',
    stats.blockedSubscriptionOnUnackedMsgs && `The subscription is at its limit of unacknowledged messages, with ${count(stats.unackedMessages)}.`,
    blocked.length > 0 && `At the limit of unacknowledged messages: ${names(blocked)}.`,
    active.length > 0 && active.every((it) => it.availablePermits <= 0) && `No permits: ${names(active)} asks for no more, as its receiver queue is full.`,
    stats.drainingHashesCount > 0 &&
      `Held keys: ${count(stats.drainingHashesCount)} wait until ${names(consumers.filter((it) => it.drainingHashesCount))} acknowledges what it got before they moved.`,
    consumers.length > 0 && stats.msgDelayed > 0 && `Delay: ${count(stats.msgDelayed)} not due yet.`,
    ...limits.map((it) => `Rate limit: the ${SCOPES[it]}'s dispatch rate is reached.`),
  ].filter(Boolean);
}

function controls(page, own, name) {
  const base = own.base + path`/subscription/${name}`;
  const order = (label, title, text, run, fields) => change(page, label, { title: `${title} ${name}`, text, fields, danger: true, run });
  const reset = ({ at }) => admin('POST', `${base}/resetcursor/${at ? new Date(at).getTime() : 0}`);
  const isStored = own.domain === 'persistent';
  return actions(
    isStored && !own.partitions && order('Skip', 'Skip messages of', 'They count as acknowledged, and are never delivered.',
      (it) => admin('POST', `${base}/skip/${it.entries}`), { entries: { label: 'Entries', type: 'number', value: 1 } }),
    isStored && order('Reset', 'Reset', 'What comes after is delivered again, and what comes before is skipped.',
      reset, { at: { label: 'To this time, or to the earliest message if empty', type: 'datetime-local', optional: true } }),
    isStored && order('Clear', 'Clear the backlog of', 'All of it counts as acknowledged, and is never delivered.', () => admin('POST', `${base}/skip_all`)),
    order('Delete', 'Delete subscription', 'Its place in the topic is lost.', () => admin('DELETE', base)),
  );
}

export function subscriptions(page, own, stats) {
  const consumer = (it) => [it.consumerName, it.address, it.clientVersion, rate(it.msgRateOut), count(it.availablePermits), count(it.unackedMessages)];
  const one = ([name, it]) => card(
    [name, ' ', faint(`${it.type === 'None' ? '' : `${it.type} · `}backlog ${count(it.msgBacklog)} · ${rate(it.msgRateOut)}`)],
    [
      reasons(`${own.base} ${name}`, it).map((reason) => h('p.warn', {}, reason)),
      it.consumers.length > 0 && table(['Consumer', 'Address', 'Client', 'Rate', 'Permits', 'Unacknowledged'], it.consumers.slice(0, MAX_CONSUMERS).map(consumer)),
      it.consumers.length > MAX_CONSUMERS && faint(`and ${count(it.consumers.length - MAX_CONSUMERS)} more`),
    ],
    controls(page, own, name),
  );
  const create = own.domain === 'persistent' && change(page, 'Create subscription', {
    title: 'Create a subscription',
    fields: { name: { label: 'Name' }, start: { label: 'Start at', options: ['latest', 'earliest'] } },
    run: (it) => admin('PUT', own.base + path`/subscription/${it.name}`, it.start),
  });
  return [h('div.bar', {}, h('h2', {}, 'Subscriptions'), create), Object.entries(stats.subscriptions).map(one)];
}
