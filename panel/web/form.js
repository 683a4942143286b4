// The forms that set and undo an override. Each says what it will do before it is sent.

import { call } from './api.js';
import { isFor, knownOverrides, now, overrideOf, query, ruleFeed, status, withOthers } from './data.js';
import { h } from './dom.js';
import { choices, duration, field, whoAndWhy } from './fields.js';
import { clock } from './format.js';
import { effect, isOwn, overrideInFull, ruleKind, subject } from './held.js';
import { notice } from './parts.js';
import { exemptions, reach } from './reach.js';

const DEFAULT_FOR = '1h';

const holdState = (options) => ({
  start: (present) => ({ state: present?.state ?? options[0][0] }),
  fields: (values) => choices('State', values, 'state', options),
  verb: ({ state }) => `Hold ${state}`,
  body: ({ state }) => ({ state }),
  continues: (present, { state }) => state === present.state,
});

const isBan = (rate) => Number.parseFloat(rate) === 0;

// For each kind of override: its first values, its own fields, its button's words, what it sends, and whether that
// continues the override in force. One that turns it round, such as a ban in place of a raise, does not take its end.
const KINDS = {
  breaker: holdState([['open', 'Hold open', 'Reject every call'], ['closed', 'Hold closed', 'Let calls through, even if they fail']]),
  switch: holdState([['off', 'Hold off', 'Give the feature up'], ['on', 'Hold on', 'Keep it on, whatever the rules say']]),
  limit: {
    start: (present) => ({ rate: present ? present.rate : '' }),
    fields: (values, row) =>
      field('Rate', values, 'rate', { required: true, autofocus: true, placeholder: row && row.limit.rate }, 'Such as 100/s, 5/min, 0/s or unlimited.'),
    verb: ({ rate }) => (rate ? `Hold at ${rate}` : 'Hold'),
    body: ({ rate }) => ({ rate }),
    continues: (present, { rate }) => isBan(rate) === isBan(present.rate),
  },
  fault: {
    start: (present) => ({
      fault: present?.delay_ns ? 'delay' : 'fail',
      share: `${Number(((present?.share ?? 1) * 100).toPrecision(6))}%`,
      delay: present?.delay_ns ? `${present.delay_ns / 1e6}ms` : '2s',
    }),
    fields: (values) => [
      choices('Fault', values, 'fault', [['fail', 'Fail', 'Attempts fail without being sent'], ['delay', 'Delay', 'Attempts start late']]),
      h('div.choices', { key: 'amounts' },
        field('Share of attempts', values, 'share', { required: true }),
        values.fault === 'delay' && field('Delay', values, 'delay', { required: true })),
    ],
    verb: () => 'Run the drill',
    body: ({ fault, share, delay }) => ({ share, delay: fault === 'delay' ? delay : undefined }),
    continues: () => true,
  },
};

// The API changes only the override that the operator has seen. If another is in force it returns
// that one, the form shows it, and a second press goes through.
function watchOverrides({ kind, name }, atFirst) {
  const seen = new Map(atFirst.filter((o) => o.kind === kind && o.name === name).map((o) => [o.key, o]));
  const opened = now();
  return {
    // A secret key is listed under its fingerprint, which only a conflict ties to the key as it was typed.
    inForce(key) {
      const row = ruleFeed(ruleKind(kind), name).data?.rows[0];
      if (!row) return seen.get(key);
      const listed = withOthers(row.overrides, row.conditions).find(isFor({ kind, name, key: seen.get(key)?.key ?? key }));
      const mayBeUnlisted = key && status().unlisted_overrides?.some((more) => more.kind === kind && more.name === name);
      return listed ?? (mayBeUnlisted ? seen.get(key) : undefined);
    },
    async send(key, request) {
      try {
        return await request(seen.get(key));
      } catch (failure) {
        if (failure.code === 'conflict') {
          seen.set(key, failure.override);
          failure.wasThere = Date.parse(failure.override.since) < opened;
        }
        throw failure;
      }
    },
  };
}

export function overrideForm({ kind, name, key: fixedKey }) {
  const { start, fields, verb, body, continues } = KINDS[kind];
  const watch = watchOverrides({ kind, name }, knownOverrides());
  const target = (values) => ({ kind, name, key: fixedKey || values.key.trim() || undefined });
  const keptEnd = (values) => {
    const present = watch.inForce(target(values).key);
    return present && continues(present, values) ? present.until : undefined;
  };
  // The button and the request both take the end from here.
  const end = (values) => {
    const [typed, until] = [values.for.trim(), keptEnd(values)];
    return until && !typed ? { until } : { for: typed || DEFAULT_FOR };
  };
  return {
    title: kind === 'fault' ? `Drill ${name}` : `Override ${kind} ${subject({ name, key: fixedKey })}`,
    storable: true,
    values: { ...start(overrideOf({ kind, name, key: fixedKey })), key: '', for: '' },
    confirm: (values) => {
      const { until, for: span } = end(values);
      return `${verb(values)} ${until ? `until ${clock(until)}` : `for ${span}`}`;
    },
    fields: (values) => {
      const row = ruleFeed(ruleKind(kind), name).data?.rows[0];
      const present = watch.inForce(target(values).key);
      return [
        present && notice('held', h('small.below', 'Replaces'), overrideInFull(present)),
        fields(values, row),
        duration(values, keptEnd(values) ? 'Keep its end' : DEFAULT_FOR),
        whoAndWhy(values, kind !== 'limit'),
        !fixedKey && row && keyField(kind, row, values),
        h('p.reach', [row && exemptions(target(values), row), reach(target(values))].filter(Boolean).join(' ')),
      ];
    },
    send: async (values) => {
      const { reason, author, local } = values;
      const o = await watch.send(target(values).key, (present) => call('overrides', {
        ...target(values), ...body(values), reason, author, local,
        ...end(values),
        replaces: present?.since ?? 'none',
      }));
      return `${subject(o)}: ${effect(o)}${local ? onlyHere() : ''}`;
    },
  };
}

const onlyHere = () => `, on ${status().instance} only`;

// An empty field means every key, so one that holds only spaces must not be sent.
const NOT_BLANK = { pattern: '.*\\S.*', title: 'A key, or nothing at all' };

function keyField(kind, { limit, guard, pools }, values) {
  if (kind === 'limit' && limit.by) return field('Only for the key', values, 'key', { ...NOT_BLANK, placeholder: 'All keys' }, `A value of ${limit.by}, or its fingerprint.`);
  if (kind !== 'breaker' || !(guard.breaker_by || pools?.length)) return null;
  return field('Only for the key or replica', values, 'key', { ...NOT_BLANK, placeholder: 'The whole guard' });
}

export function undoForm(o) {
  const { kind, name, key } = o;
  const watch = watchOverrides(o, [o]);
  const drill = kind === 'fault';
  return {
    title: drill ? `End the drill of ${name}` : `Undo the override of ${subject(o)}`,
    storable: true,
    confirm: () => (drill ? 'End the drill' : 'Undo'),
    fields: (values) => [notice('held', overrideInFull(watch.inForce(key) ?? o)), whoAndWhy(values, true)],
    send: async ({ reason, author, local }) => {
      const hereOnly = await watch.send(key, async (present = o) => {
        const request = { kind, name, key, reason, author, replaces: present.since, local: local || isOwn(present) };
        await call('overrides/undo', request);
        return request.local;
      });
      const done = drill ? `The drill of ${name} has ended` : `${subject(o)} follows the rules again`;
      return hereOnly ? `${done}${onlyHere()}${await whatRemains(o)}` : done;
    },
  };
}

// whatRemains tells of the stored override that an undo on this instance alone has left.
async function whatRemains({ kind, name, key }) {
  const found = await call(`overrides/list?${query({ kind, name, key })}`).catch(() => null);
  const stored = found?.overrides.find((o) => !o.local);
  return stored ? `. The stored override (${effect(stored)}) still holds on other instances, and here after a restart` : '';
}
