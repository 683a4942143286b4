// The journal: what changed, when and why.

import { inFleet, query } from './data.js';
import { h } from './dom.js';
import { feed } from './feed.js';
import { capital, clock, date, number, percent } from './format.js';
import { ruleKind } from './held.js';
import { filterText, nothingMatches, search } from './list.js';
import { dotted, empty, heading, more, nameLink, notice, pill, placeholder, sample } from './parts.js';
import { route, setParams } from './route.js';

const FIRST = 100;
const MOST = 1000;
const TONES = { open: 'bad', down: 'bad', 'half-open': 'warn', off: 'warn', closed: 'good', on: 'good', up: 'good', limiting: 'warn', unlimited: 'good' };

export function journalPage() {
  const { name, about, all } = route().params;
  const subtitle = name ? [`Only ${about ?? ''} ${name}. `, more('journal', 'Show everything')] : 'Newest first, in your time zone.';
  return [heading('Journal', subtitle, search('Filter entries')), journal({ name, about, q: filterText(), n: all ? MOST : FIRST }, !all)];
}

// journal lists the last n events: those of one rule if it has a name, and about gives its kind, and those that hold the text q.
export function journal(filter, offerMore = false) {
  const { name, about, q, n } = filter;
  const found = feed('the journal', `journal?${query(filter)}`, q || n > FIRST ? 10_000 : 2000, { scope: [route().view, about, name].join() });
  if (!found.data) return placeholder(found);
  const { events, store_error: storeError } = found.data;
  return [
    storeError && notice('warn', 'The store is unavailable, so this is only what this instance remembers.', sample(storeError)),
    events.length ? h('ol.card.flush.events', events.map(entry)) : q ? nothingMatches() : empty('Nothing has happened yet'),
    offerMore && events.length === n && h('div.pager', h('button', { onclick: () => setParams({ all: 1 }) }, `Show the last ${number(MOST)}`)),
  ];
}

function entry(e) {
  const kind = ruleKind(e.override?.kind ?? e.kind);
  return h('li.event', { key: [e.time, e.instance, e.kind, e.name, e.key].join(' ') },
    h('time', { datetime: e.time, title: date(e.time) }, clock(e.time)),
    badge(e),
    h('div.what',
      h('p', e.name && [nameLink(kind, e.name), ' '], e.key && [h('code', e.key), ' '], e.name ? e.cause : capital(e.cause)),
      sample(e.error),
      e.changes && h('ul.changes', e.changes.map(change)),
      h('small', dotted(
        e.from && e.to && `${e.kind} ${e.from} → ${e.to}`,
        ...(e.figures ?? []).map(figure),
        inFleet() && e.instance,
        `rules ${e.rules_version}`))));
}

function badge(e) {
  if (e.kind === 'reload') return e.error ? pill('bad', 'refused') : pill('quiet', 'reload');
  if (e.kind === 'waiting_room') return pill(e.to === 'on' ? 'warn' : 'good', `waiting room ${e.to}`);
  if (e.kind === 'override') return pill('held', e.override?.kind === 'fault' ? 'drill' : 'override');
  return pill(TONES[e.to] ?? 'quiet', e.kind === 'store' && e.to ? `store ${e.to}` : e.to ?? e.kind);
}

const change = ({ path, before, after }) =>
  h('li', h('code', path), ': ', before ? h('del', before) : h('small', 'not set'), ' → ', after ? h('ins', after) : h('small', 'not set'));

function figure({ name, value, threshold }) {
  const format = /ratio|cpu|notify_at/.test(name) ? percent : number;
  return `${name} ${format(value)} against ${format(threshold)}`;
}
