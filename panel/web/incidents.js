// What went wrong: a timeline of incidents, and a page for each.

import { chart } from './chart.js';
import { now, query } from './data.js';
import { h } from './dom.js';
import { feed } from './feed.js';
import { capital, clock, date, number, perSecond, plural, someOf, span, whole } from './format.js';
import { dotted, empty, figures, heading, keyBars, more, nameLink, notice, pill, placeholder, sample, section, table } from './parts.js';
import { href, route } from './route.js';

const LISTED = 200;
const LANES = 12;
const MIN_POINTS = 20;
const RANGES = { '1h': 'Hour', '24h': 'Day', '7d': 'Week', '30d': '30 days' };
const TONES = { critical: 'bad', warning: 'warn', info: 'quiet' };
// An incident's severity is its worst. These states are past that.
const EASING = ['ramping up', 'recovering', 'no calls'];
const RULES = { guard: 'guard', upstream: 'guard', replica: 'guard', limit: 'limit' };
const CALLS = {
  format: perSecond, idle: 'No calls ended',
  series: [['success', 'Succeeded', 'area'], ['failure', 'Failed', 'area'], ['open', 'Rejected', 'area']],
};
const OVERDUE = { format: number, idle: '', series: [['timeout', 'Overdue and in flight', 'area']] };

// Nothing is known of any idle time after the latest bad call.
const endOf = (incident) => Date.parse(incident.last_bad);
const lasted = (incident) => span(Math.max(endOf(incident) - Date.parse(incident.start), 1000));
const subject = ({ kind, name, replica }) => (kind === 'store' ? `The ${name} store` : [name, replica].filter(Boolean).join(' · '));
const link = (incident) => href('incident', { id: incident.id });
const toneOf = (state, severity) => (severity === 'critical' && EASING.includes(state) ? 'warn' : TONES[severity]);
const statePill = ({ end, state, severity }) => pill(end ? (state === 'recovered' ? 'good' : 'quiet') : toneOf(state, severity), state);
const affected = ({ affected: n, counts: { stuck, slow } }) => [
  h('span.unbroken', plural(n, 'call')),
  stuck > 0 && [' ', h('small.unbroken', `${whole(stuck)} stuck`)],
  slow > 0 && [' ', h('small.unbroken', `and ${whole(slow)} slow`)],
];
const storeNotice = ({ store_error: error }) => error && notice('warn', `The store fails, so this is only what this instance knows: ${error}`);
const incidentsFeed = (params) => feed('the incidents', `incidents?${query(params)}`, 2000, { scope: params.id ?? params.name ?? 'all' });

export function incidents() {
  const since = Object.hasOwn(RANGES, route().params.since) ? route().params.since : '30d';
  const found = incidentsFeed({ since, n: LISTED });
  const ranges = Object.entries(RANGES).map(([value, text]) =>
    h('a.range', { href: href('incidents', { since: value }), 'aria-current': value === since && 'true' }, text));
  const top = heading('Incidents', 'What went wrong, when, and to how many calls.', ranges);
  if (!found.data) return [top, placeholder(found)];
  const { incidents: list, total } = found.data;
  return [
    top,
    storeNotice(found.data),
    list.length ? [timeline(list), incidentTable(list)] : empty('No incidents', 'The last 1,000 are kept, for 30 days.'),
    total > list.length && h('small', `And ${whole(total - list.length)} earlier ones, which fusebox incidents lists.`),
  ];
}

// latestIncidents is a section for another view. It is left out while there are none.
export function latestIncidents(params) {
  const list = incidentsFeed(params).data?.incidents;
  return list?.length > 0 && section('Incidents', more('incidents', 'All incidents'), incidentTable(list));
}

const incidentTable = (list) => table(['Incident', 'Began', 'Lasted', 'Affected', 'State', 'Cause'], list.map((incident) => ({
  key: incident.id,
  cells: [
    [h('a.name', { href: link(incident) }, subject(incident)), ' ', h('small', incident.kind)],
    h('time', { datetime: incident.start, title: date(incident.start) }, clock(incident.start)),
    h('span.unbroken', `${lasted(incident)}${incident.end ? '' : ' so far'}`),
    incident.kind === 'store' ? '–' : affected(incident),
    statePill(incident),
    capital(incident.cause ?? ''),
  ],
})));

// timeline has a lane for each subject, from the first incident until now.
function timeline(list) {
  const from = Math.min(...list.map((incident) => Date.parse(incident.start)));
  const share = (time) => (100 * (time - from)) / Math.max(now() - from, 1000);
  const bar = (incident) => {
    const x = Math.min(share(Date.parse(incident.start)), 99);
    return h('a', { key: incident.id, href: link(incident), tabindex: -1 },
      h('rect', { class: TONES[incident.severity], x: `${x}%`, width: `${Math.max(share(endOf(incident)) - x, 1)}%`, height: '100%', rx: 2 },
        h('title', `${clock(incident.start)}, ${lasted(incident)}`)));
  };
  const lanes = [...Map.groupBy(list, subject)].slice(0, LANES);
  return h('div.card.lanes', { 'aria-hidden': 'true' },
    lanes.map(([name, own]) => [h('span.lane', { key: `name ${name}` }, name), h('svg', { key: name }, own.map(bar))]),
    h('div.ends', h('span', clock(from)), h('span', 'now')));
}

export function incident() {
  const found = incidentsFeed({ id: route().params.id || '-' });
  const back = ['Incident · ', more('incidents', 'All incidents')];
  const one = found.data?.incidents[0];
  if (!one) return [heading('Incident', back), placeholder(found)];
  const n = one.counts;
  const count = (label, value, tone) => value > 0 && [label, whole(value), tone];
  const labels = [...Map.groupBy(one.keys ?? [], (key) => key.label)];
  return [
    heading([subject(one), statePill(one)], back),
    storeNotice(found.data),
    h('div.card.account',
      figures(
        ['Began', clock(one.start)], one.end && ['Ended', clock(one.end)], [one.end ? 'Lasted' : 'So far', lasted(one)],
        one.kind !== 'store' && [one.kind === 'replica' ? 'Attempts affected' : 'Calls affected', whole(one.affected), TONES[one.severity]],
        count('Slow calls', n.slow)),
      h('p', capital(one.cause ?? '')),
      sample(one.error),
      h('small', dotted(
        one.severity,
        RULES[one.kind] && [`${one.kind} `, nameLink(RULES[one.kind], one.name)],
        one.instances && `seen on ${someOf(one.instances)}`,
        one.effects && `also affected ${someOf(one.effects.map((e) => `${e.kind} ${e.name}`))}`,
        h('code', `fusebox incidents ${one.id}`)))),
    one.kind !== 'store' && section('Calls', null, h('div.card.account', charts(one), figures(
      count('Succeeded', n.success), count('Slow', n.slow), count('Failed', n.failure), count('Timed out', n.timeout),
      count('Given up', n.abandoned), count('Stuck', n.stuck), count('Rejected: open', n.open),
      count('Rejected: full', n.full), count('Rejected: limited', n.limited), count('Degraded', n.degraded)))),
    labels.length > 0 && section('Most affected', null, h('div.card', labels.map(([label, keys]) => keyBars(`By ${label}`, keys)))),
    section('What happened, and what was done', null, story(one)),
  ];
}

function charts({ id, chart: { start, step_ns: step, points: known } = { points: [] } }) {
  // A short incident is padded with the time before it, so that the axis says where the chart begins.
  const before = Math.max(MIN_POINTS - known.length, 0);
  const points = [...Array(before).fill([0, 0, 0, 0]), ...known];
  const times = points.map((_, i) => Date.parse(start) + ((i - before) * step) / 1e6);
  const column = (i, per = step / 1e9) => points.some((p) => p[i]) && points.map((p) => p[i] / per);
  return known.length > 0 && h('div.past',
    h('div.axis', h('span', clock(times[0])), h('span', clock(times.at(-1)))),
    chart(id, CALLS, { times, columns: { success: column(0), failure: column(1), open: column(2) } }, 'large'),
    column(3) && chart(`${id} overdue`, OVERDUE, { times, columns: { timeout: column(3, 1) } }, 'small'));
}

function story({ states = [], actions = [], end, state, severity }) {
  const steps = [
    ...states.map((s) => [s.time, pill(toneOf(s.state, severity), s.state), s.cause]),
    ...actions.map((a) => [a.time, pill('held', a.kind), [a.name, a.text].filter(Boolean).join(': ')]),
    ...(end ? [[end, statePill({ end, state }), state === 'recovered' ? 'the last bad call' : 'the last bad call; none came after it']] : []),
  ].sort(([a], [b]) => Date.parse(a) - Date.parse(b));
  return table(['Time', 'What', 'Detail'], steps.map(([time, what, text = ''], key) => ({ key, cells: [clock(time), what, text] })));
}
