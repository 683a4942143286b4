// Every guard, and one guard in full.

import { changeButtons } from './change.js';
import { LATENCY, TRAFFIC, chart } from './chart.js';
import { rowPills, statePill, tone } from './conditions.js';
import { health, history } from './data.js';
import { detail } from './detail.js';
import { h } from './dom.js';
import { latency, number, perSecond, percent, plural, span } from './format.js';
import { pagedRules, search } from './list.js';
import { dotted, elapsed, empty, figures, heading, keyBars, nameLink, pill, section, table } from './parts.js';

const PAGE = 18;
// These settings of a guard limit calls, and have no page.
const OWN_LIMITS = ['max_per_key', 'obey_retry_after'];

export const guards = () => [
  heading('Guards', 'Trouble first. The charts show up to two minutes.', search('Filter guards')),
  health().counts.guards ? pagedRules('guard', PAGE, guardCards) : empty('No guards', 'Add one under guards in the rules.'),
];

const culpritsOf = (g, pools) => [g, ...pools].flatMap((owner) => owner.culprits ?? []);

export function guardCards(rows) {
  const past = history('guard', rows.map((row) => row.name), 120);
  return h('div.cards', rows.map(({ name, guard: g, pools = [], conditions, overrides }) => {
    const replicas = pools.flatMap((pool) => pool.replicas);
    const culprits = culpritsOf(g, pools).length;
    const slow = replicas.filter((r) => r.slow).length;
    return h('article.card', { key: name, class: tone(conditions[0]) },
      h('header', h('h3', nameLink('guard', name)), rowPills(conditions)),
      chart(`traffic ${name}`, TRAFFIC, past(name), 'small'),
      chart(`latency ${name}`, LATENCY, past(name), 'strip'),
      h('footer', dotted(
        `${number(g.in_flight)} in flight`,
        g.breaker && `breaker ${g.breaker.state}`,
        g.open_key_count && `${plural(g.open_key_count, 'key')} open`,
        culprits && pill('warn', `open for ${plural(culprits, 'culprit')}`),
        replicas.length && `${replicas.filter((r) => r.breaker.state === 'closed').length} of ${plural(replicas.length, 'replica')} in use`,
        slow && pill('warn', plural(slow, 'slow replica')),
        g.bulkhead && `bulkhead ${slots(g.bulkhead)}`,
        g.waiting_room?.waiting && pill('warn', `${plural(g.waiting_room.waiting, 'visitor')} waiting`),
        overrides.some((o) => o.kind === 'fault' && !o.elsewhere) && pill('held', 'drill'))));
  }));
}

const slots = ({ in_use: used, max, state }) => `${number(used)}${max ? ` of ${number(max)}` : ' in use'}${state ? ` (auto, ${state})` : ''}`;

const buttons = ({ name }) => [changeButtons({ kind: 'breaker', name }), changeButtons({ kind: 'fault', name })];

export const guard = () => detail('guard', buttons, (row) => {
  const { name, guard: g, pools = [] } = row;
  const past = history('guard', [name], 300)(name);
  return [
    h('div.pair', { key: 'charts' },
      h('div.card', h('h2', 'Calls'), chart('traffic', TRAFFIC, past, 'large')),
      h('div.card', h('h2', 'Latency'), chart('latency', LATENCY, past, 'large'))),
    h('div.pair', { key: 'figures' },
      h('div.card', h('h2', 'Since the start'), totals(g)),
      h('div.card', h('h2', 'Now'), present(g, pools.length > 0), evidence(g.bulkhead),
        keyBars('Most shed in the last 5 minutes', g.most_shed),
        keyBars('Most often over max_per_key in the last 5 minutes', g.most_limited))),
    g.waiting_room && waitingRoom(g.waiting_room),
    pools.map((pool) => replicaTable(row, pool)),
    g.open_keys && openKeyTable(row),
    culpritTable(culpritsOf(g, pools)),
  ];
});

const evidence = (bulkhead) => bulkhead?.evidence && h('p', `The bulkhead is ${bulkhead.state}: ${bulkhead.evidence}.`);

const waitingRoom = (room) => h('div.card', { key: 'waiting room' }, h('h2', 'Waiting room'),
  figures(
    ...(room.state === 'on' ? [
      ['Waiting', number(room.waiting)],
      ['Wait for a newcomer', span(room.estimate_ns / 1e6)],
      ['Admitting', perSecond(room.per_second)],
      ['Latest wait', span(room.last_wait_ns / 1e6)],
    ] : []),
    ['Told to wait', number(room.queued)],
    ['Let in', number(room.admitted)],
    room.admitted && ['Mean wait', span(1000 * room.waited_seconds / room.admitted)]),
  h('p', room.state === 'on' ? ['On for ', elapsed(room.since), `, since ${room.evidence}.`] : 'Off: nobody has to wait.'));

const totals = (g) => figures(
  ...TRAFFIC.series.map(([column, label]) => [label, g.outcomes[column] ?? g[column]]).filter(([, n]) => n !== undefined).map(([label, n]) => [label, number(n)]),
  ['Retries', number(g.retries)],
  ...(g.baggage ? [['Baggage inherited', number(g.baggage.inherited)], ['Baggage untrusted', number(g.baggage.untrusted)]] : []),
  ...Object.entries(g.limited_by ?? {}).map(([limit, n]) => [['Limited by ', OWN_LIMITS.includes(limit) ? limit : nameLink('limit', limit)], number(n)]),
);

// With replicas, each has a window of its own.
const present = ({ in_flight: inFlight, breaker, bulkhead, breaker_keys: keys }, hasReplicas) => figures(
  ['In flight', number(inFlight)],
  ...(breaker ? [
    ['Breaker', breaker.state],
    ...(hasReplicas ? [] : [['Calls in window', number(breaker.calls)], ['Failed in window', number(breaker.failures)], ['Slow in window', number(breaker.slow)]]),
    breaker.failed_trials && ['Failed trials', number(breaker.failed_trials)],
    breaker.ramp_share && ['Ramped up to', percent(breaker.ramp_share)],
    breaker.dry_run && ['Would reject', number(breaker.would_refuse)],
  ] : []),
  keys && ['Breaker keys', number(keys)],
  bulkhead && ['Bulkhead', slots(bulkhead)],
  bulkhead && ['Queued', number(bulkhead.queued)],
  bulkhead?.keys && ['Bulkhead keys', number(bulkhead.keys)],
);

const calmPill = ({ state }) => (!state || state === 'closed' ? pill('good', 'in use') : pill('quiet', state));

// breakerRow is that of a replica or a key, which has a condition only while something is the matter with it.
function breakerRow({ name, conditions }, key, breaker, counts, ...more) {
  const condition = conditions.find((c) => c.key === key && !c.on);
  return {
    key,
    cells: [
      h('code.name', key),
      [condition ? statePill(condition) : calmPill(breaker), breaker.open_since && h('small.below', 'for ', elapsed(breaker.open_since))],
      ...counts.map((n) => number(n)),
      ...more,
      h('div.actions', changeButtons({ kind: 'breaker', name, key })),
    ],
  };
}

const replicaLatency = (r) => [r.latency_ns && latency(r.latency_ns / 1e6), r.slow && h('small.below', 'slow: it gets fewer calls')];

const replicaTable = (row, pool) => section(`Replicas of ${pool.name}`, null,
  table(['Replica', 'State', 'In flight', 'Attempts', 'Failed', 'Latency', ''],
    pool.replicas.map((r) => breakerRow(row, r.address, r.breaker, [r.in_flight, r.attempts, r.failures], replicaLatency(r)))));

// No override names a culprit, so its row has no buttons.
const culpritRow = ({ key, breaker }) => ({
  key,
  cells: [
    h('code.name', key),
    [pill('warn', breaker.ramp_share ? 'ramping up' : breaker.state), breaker.open_since && h('small.below', 'for ', elapsed(breaker.open_since))],
    number(breaker.failed_trials ?? 0),
  ],
});

const culpritTable = (culprits) => culprits.length > 0 && section('Culprits', h('small', 'The breaker has opened for these requests alone'),
  table(['Requests', 'State', 'Failed trials'], culprits.map(culpritRow)));

function openKeyTable(row) {
  const { open_keys: keys, open_key_count: count } = row.guard;
  return section('Open keys', count > keys.length && h('small', `The ${keys.length} open longest, of ${number(count)}`),
    table(['Key', 'State', 'Failed trials', ''], keys.map(({ key, breaker }) => breakerRow(row, key, breaker, [breaker.failed_trials]))));
}
