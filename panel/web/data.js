// The feeds that several views share. The server judges, sorts and sums: none of these grows with the rules.

import { feed } from './feed.js';

const CONDITIONS = 100;

export const query = (params) => new URLSearchParams(Object.entries(params).filter(([, value]) => value));

export const healthFeed = () => feed('health', `health?n=${CONDITIONS}`, 1000);
export const health = () => healthFeed().data;
export const status = () => health().status;
export const access = () => feed('your access', 'access', 30_000).data ?? {};
export const writable = () => access().writable ?? false;

// Support may change one key of a limit, and no range of addresses but one client's IPv6 /64.
export function mayChange({ kind, key }) {
  const isRange = /^[\da-f.:]+\/\d+$/i.test(key) && !/:.*\/(6[4-9]|[7-9]\d|1\d\d)$/.test(key);
  return access().role === 'operator' || (writable() && kind === 'limit' && Boolean(key) && !isRange);
}
export const inFleet = () => status().store?.kind === 'redis';

// now is the server's time, so that countdowns hold on a browser whose clock is wrong.
export function now() {
  const { data, at } = healthFeed();
  return Date.parse(data.status.time) + performance.now() - at;
}

// ruleFeed's data has one row, or none if there is no such rule. Kind is 'guard', 'limit' or 'switch'.
export const ruleFeed = (kind, name) => feed(`the ${kind}`, `list?${new URLSearchParams({ kind, name })}`, 1000);

// rulesFeed gives the rules of one name, or all of them. A reload changes the path, which fetches them again.
export function rulesFeed(name) {
  const { version, reloads } = status().rules;
  return feed(name ? 'the rule' : 'the rules', `rules?${query({ name, version, reloads })}`, 600_000, { scope: name ?? 'all' });
}

// own reads a table keyed by rule names, one of which may be "constructor".
export const own = (table, name) => (table && Object.hasOwn(table, name) ? table[name] : undefined);

export const sum = (counts, columns) => columns.reduce((total, column) => total + (counts?.[column] ?? 0), 0);
export const FAILED = ['failure', 'timeout'];
export const REJECTED = ['limited', 'open', 'full', 'degraded'];
export const CALLS = ['success', 'neutral', 'checked', ...FAILED, ...REJECTED];

// history fetches the past of the named rules at once, and returns a function that gives each one's.
export function history(kind, names, seconds) {
  const params = new URLSearchParams([['seconds', seconds], ...names.map((name) => [kind, name])]);
  const { data } = feed('the charts', `history?${params}`, 1000, { scope: kind });
  return (name) => {
    const columns = own(data?.[`${kind}s`], name);
    return { times: data?.times_ms ?? [], columns: columns ?? {}, waiting: !columns || !data.times_ms.length };
  };
}

// A target is what an override holds: {kind, name, key}.
export const isFor = (target) => (o) => o.kind === target.kind && o.name === target.name && (o.key ?? '') === (target.key ?? '');
export const overrideOf = (target) => knownOverrides().find(isFor(target));

export const knownOverrides = () => withOthers([...status().overrides, ...(status().key_overrides ?? [])], health().conditions);

// withOthers adds to this instance's overrides those that only other instances' conditions tell of.
export const withOthers = (here, conditions) =>
  [...here, ...conditions.filter((c) => c.override && !c.as_of && !here.some(isFor(c.override))).map((c) => c.override)];
