// The first page: is anything wrong, what, and why.

import { conditionList, tone } from './conditions.js';
import { CALLS, FAILED, REJECTED, health, inFleet, sum } from './data.js';
import { h } from './dom.js';
import { feed } from './feed.js';
import { perSecond, percent, plural, whole } from './format.js';
import { guardCards } from './guards.js';
import { latestIncidents } from './incidents.js';
import { journal } from './journal.js';
import { more, placeholder, section } from './parts.js';
import { route } from './route.js';
import { connectionLost } from './shell.js';

const CONDITIONS = 10;
const GUARDS = 6;
const EVENTS = 6;
const INCIDENTS = 5;

export function overview() {
  const { conditions, more: cut, counts, totals } = health();
  const shown = route().params.all ? conditions : conditions.slice(0, CONDITIONS);
  return [
    h('div.summary', verdict(health()), counts.guards > 0 && totalTiles(totals)),
    shown.length > 0 && conditionList(shown),
    shown.length < conditions.length
      ? more('overview', cut ? `Show the worst ${conditions.length} of ${whole(conditions.length + cut)}` : `Show all ${conditions.length}`, { all: 1 })
      : cut > 0 && h('small', `And ${whole(cut)} more. Guards, Limits and Switches list them all, worst first.`),
    latestIncidents({ since: '7d', n: INCIDENTS }),
    counts.guards > 0 && section('Guards', more('guards', `All ${plural(counts.guards, 'guard')}`), worstGuards()),
    section('Latest changes', more('journal', 'The whole journal'), journal({ n: EVENTS })),
  ];
}

function worstGuards() {
  const worst = feed('the guards', `list?kind=guard&n=${GUARDS}`, 1000);
  return worst.data ? guardCards(worst.data.rows) : placeholder(worst);
}

const verdict = ({ level, headline, counts }) => h('header.verdict', { class: tone({ level }) },
  h('span.lamp'),
  h('div',
    h('h1', { 'aria-live': 'polite' }, (connectionLost() ? 'Unknown' : headline).split(/(?<=,) /).map((part) => [h('span', part), ' '])),
    h('p', `${plural(counts.guards, 'guard')}, ${plural(counts.limits, 'limit')} and ${plural(counts.switches, 'switch', 'switches')}`)));

function totalTiles({ of, rates }) {
  const all = sum(rates, CALLS);
  const tile = (label, colour, columns) => h('div',
    h('dt', h('i', { class: colour }), label),
    h('dd', perSecond(sum(rates, columns)), h('small', percent(all ? sum(rates, columns) / all : 0))));
  return h('dl.totals', { title: `The ${of} of the last 10 seconds${inFleet() ? ', on this instance' : ''}` },
    tile('Succeeded', 'success', ['success']),
    rates?.checked > 0 && tile('Allowed', 'checked', ['checked']),
    tile('Failed', 'failure', FAILED),
    tile('Rejected', 'limited', REJECTED),
    tile('Fallbacks', 'fallbacks', ['fallbacks']));
}
