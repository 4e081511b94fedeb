// Policies and grants of a namespace or a topic, as forms.

import { admin, get, path } from './api.js';
import { actions, card, change, faint, table } from './dom.js';

const number = (label, value) => ({ label, type: 'number', value });
const flag = (label) => ({ label, type: 'checkbox' });
const choice = (label, ...options) => ({ label, options });
const limit = (name, route, onTopic) => ({ name, route, onTopic, single: number('Most, or 0 for no limit') });
const dispatch = {
  dispatchThrottlingRateInMsg: number('Messages, or -1', -1),
  dispatchThrottlingRateInByte: number('Bytes, or -1', -1),
  ratePeriodInSecond: number('Per seconds', 1),
};

/** A policy is one value (`single`) or an object (`fields`). `onTopic` is its route there if that differs, or null. */
const POLICIES = [
  { name: 'Retention', route: 'retention', fields: { retentionTimeInMinutes: number('Minutes, or -1', -1), retentionSizeInMB: number('MB, or -1', -1) } },
  { name: 'Message TTL', route: 'messageTTL', single: number('Seconds, or 0 for never'), isQueryOnTopic: true },
  { name: 'Backlog quota', route: 'backlogQuota', read: ['backlogQuotaMap', 'destination_storage'],
    fields: { limitSize: number('Bytes'), policy: choice('When full', 'producer_request_hold', 'producer_exception', 'consumer_backlog_eviction') } },
  { name: 'Deduplication', route: 'deduplication', onTopic: 'deduplicationEnabled', single: flag('On') },
  { name: 'Delayed delivery', route: 'delayedDelivery', fields: { active: flag('On'), maxDeliveryDelayInMillis: number('Longest delay in ms, or 0', 0) } },
  { name: 'Compaction threshold', route: 'compactionThreshold', single: number('Bytes, or 0 for never'), isPutOnNamespace: true },
  { name: 'Offloading', route: 'offloadPolicies', unset: 'removeOffloadPolicies',
    fields: { managedLedgerOffloadThresholdInBytes: number('Bytes kept on bookies, or -1', -1), managedLedgerOffloadThresholdInSeconds: number('Seconds kept on bookies, or -1', -1) } },
  { name: 'Copies', route: 'persistence', fields: { bookkeeperEnsemble: number('Ensemble'), bookkeeperWriteQuorum: number('Write quorum'), bookkeeperAckQuorum: number('Ack quorum') } },
  { name: 'Inactive topics', route: 'inactiveTopicPolicies', fields: { deleteWhileInactive: flag('Delete'), maxInactiveDurationSeconds: number('After seconds', 60),
    inactiveTopicDeleteMode: choice('When', 'delete_when_no_subscriptions', 'delete_when_subscriptions_caught_up') } },
  { name: 'Topic creation', route: 'autoTopicCreation', onTopic: null, fields: { allowAutoTopicCreation: flag('Automatic'),
    topicType: choice('Kind', 'non-partitioned', 'partitioned'), defaultNumPartitions: { ...number('Partitions'), optional: true } } },
  { name: 'Subscription expiry', route: 'subscriptionExpirationTime', single: number('Minutes without a consumer, or 0'), isQueryOnTopic: true },
  { name: 'Publish rate', route: 'publishRate', fields: { publishThrottlingRateInMsg: number('Messages a second, or -1', -1), publishThrottlingRateInByte: number('Bytes a second, or -1', -1) } },
  { name: 'Dispatch rate', route: 'dispatchRate', fields: dispatch },
  { name: 'Dispatch rate of a subscription', route: 'subscriptionDispatchRate', fields: dispatch },
  limit('Producers', 'maxProducersPerTopic', 'maxProducers'),
  limit('Consumers', 'maxConsumersPerTopic', 'maxConsumers'),
  limit('Subscriptions', 'maxSubscriptionsPerTopic'),
  limit('Unacknowledged, for a consumer', 'maxUnackedMessagesPerConsumer', 'maxUnackedMessagesOnConsumer'),
  limit('Unacknowledged, for a subscription', 'maxUnackedMessagesPerSubscription', 'maxUnackedMessagesOnSubscription'),
];

async function row(page, base, isTopic, policy) {
  const target = `${base}/${(isTopic && policy.onTopic) || policy.route}`;
  const own = await (policy.read ? get(`${base}/${policy.read[0]}`).then((it) => it?.[policy.read[1]]) : get(target));
  const values = policy.single ? { single: own } : (own ?? {});
  const known = Object.entries(policy.fields ?? { single: policy.single });
  const fields = Object.fromEntries(known.map(([key, it]) => [key, { ...it, value: values[key] ?? it.value }]));
  const run = (given) => {
    // Fields that the form lacks stay as they are.
    if (!policy.single) return admin('POST', target, { ...own, ...given });
    if (isTopic && policy.isQueryOnTopic) return admin('POST', `${target}?${policy.route}=${given.single}`);
    return admin(!isTopic && policy.isPutOnNamespace ? 'PUT' : 'POST', target, given.single);
  };
  const unset = () => admin('DELETE', !isTopic && policy.unset ? `${base}/${policy.unset}` : target);
  const shown = known.filter(([key]) => values[key] != null).map(([key, it]) => `${it.label.split(',')[0]}: ${values[key]}`);
  return [policy.name, own == null ? faint('inherited') : shown.join(' · '), actions(
    own != null && change(page, 'Unset', { title: `Unset ${policy.name.toLowerCase()}`, text: 'The level above applies again.', run: unset }),
    change(page, 'Edit', { title: policy.name, verb: 'Save', fields, run }),
  )];
}

export async function policies(page, base, isTopic) {
  const applicable = POLICIES.filter((it) => !isTopic || it.onTopic !== null);
  return card('Policies', table(['Policy', 'Value', ''], await Promise.all(applicable.map((it) => row(page, base, isTopic, it)))));
}

export async function grants(page, base) {
  const all = await get(`${base}/permissions`);
  const at = (role) => base + path`/permissions/${role}`;
  const boxes = (held) => Object.fromEntries(['produce', 'consume', 'functions'].map((it) => [it, { ...flag(it), value: held.includes(it) }]));
  const grant = (role, ticked, kept = []) => admin('POST', at(role), [...kept.filter((it) => !(it in ticked)), ...Object.keys(ticked).filter((it) => ticked[it])]);
  const rows = Object.entries(all).map(([role, held]) => [role, held.join(', '), actions(
    change(page, 'Edit', { title: `Grants of ${role}`, verb: 'Save', fields: boxes(held), run: (it) => grant(role, it, held) }),
    change(page, 'Revoke', { title: `Revoke the grants of ${role}`, text: 'Clients that need them are disconnected.', danger: true, run: () => admin('DELETE', at(role)) }),
  )]);
  const add = change(page, 'Grant', { title: 'Grant to a role', fields: { role: { label: 'Role' }, ...boxes([]) }, run: ({ role, ...ticked }) => grant(role, ticked) });
  return card('Grants', table(['Role', 'May', ''], rows), add);
}
