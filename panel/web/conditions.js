// Shows conditions: what the server says is wrong, since when, why, and what happens next.

import { changeButtons, overrideButton, undoButton } from './change.js';
import { status } from './data.js';
import { h } from './dom.js';
import { capital, number } from './format.js';
import { countdown, dotted, elapsed, nameLink, pill, sample } from './parts.js';
import { href } from './route.js';

const TONES = { bad: 'bad', warn: 'warn', held: 'held', unknown: 'warn', fine: 'good' };
const RULES = { guard: 'guard', upstream: 'guard', replica: 'guard', key: 'guard', culprit: 'guard', limit: 'limit', switch: 'switch' };

// What a condition is about if not a rule, and the view that says more.
const PLACES = {
  redis: ['Redis', 'fleet'],
  disk: ['The state folder', 'journal'],
  rules: ['The rules file', 'rules'],
  jwks: ['The key set for JWTs', 'rules'],
  tokens: ['The file of tokens', 'journal'],
  webhook: ['The webhook', 'journal'],
  journal: ['The journal', 'journal'],
  fleet: ['The fleet', 'fleet'],
  instance: ['An instance', 'fleet'],
};

// These take a condition, or anything else with a level.
export const tone = ({ level }) => TONES[level] ?? 'quiet';
export const isListed = ({ level }) => !['affected', 'fine', 'idle'].includes(level);

export const statePill = (c) => pill(tone(c), c.state);
const ruleOf = (c) => RULES[c.kind];
export const nextSteps = (c) => (c.next ?? []).map(({ what, at }) => (at ? [`${what} in `, countdown(at)] : what));
export const why = (c) => capital(c.cause ?? '');

// The state of one key, replica or culprit is not that of its whole rule.
const stateOfRule = (c) => (c.key ? `${['replica', 'culprit'].includes(c.kind) ? c.kind : 'key'} ${c.state}` : c.state);

// A row's first condition is this instance's. Those that only other instances have say where.
export function rowPills([own, ...rest]) {
  const other = rest.find((c) => c.on && c.state !== own.state);
  return h('span.pills', pill(tone(own), stateOfRule(own)), other && pill(tone(other), `${stateOfRule(other)} elsewhere`));
}

// On a rule's own page the heading has its buttons, so only those for a key or a drill are repeated.
export const conditionList = (conditions, onRulePage = false) => h('ul.card.flush.troubles', conditions.map((c) =>
  h('li.trouble', { key: JSON.stringify([c.kind, c.name, c.key, c.part, c.state, c.on?.[0]]), class: tone(c) },
    statePill(c),
    h('div.what',
      h('div.subject', title(c), c.key && h('code', c.key), h('small', facts(c))),
      h('p', why(c)),
      sample(c.error)),
    h('div.actions', (!onRulePage || c.key || c.override?.kind === 'fault') && buttons(c)))));

function title(c) {
  if (ruleOf(c)) return nameLink(ruleOf(c), c.name);
  const [text, view] = PLACES[c.kind === 'store' ? c.name : c.kind] ?? [capital(c.kind), 'journal'];
  return h('a.name', { href: href(view) }, text);
}

const facts = (c) => dotted(
  ruleOf(c) && c.kind,
  c.on && `on ${c.on.join(', ')}${c.on_count > c.on.length ? ` and ${number(c.on_count - c.on.length)} more` : ''}`,
  c.since && ['for ', elapsed(c.since)],
  c.incident && h('a.more', { href: href('incident', { id: c.incident }) }, 'incident'),
  ...(c.as_of ? [h('strong', 'as of ', elapsed(c.as_of), ' ago')] : nextSteps(c)),
);

const lacksGuard = (c) => c.kind === 'upstream'
  || (ruleOf(c) === 'guard' && status().incidents?.some(({ kind, name }) => kind === 'upstream' && name === c.name));

// Only the row of an override offers to undo it: another row may be about instances that it does not hold.
function buttons(c) {
  if (c.override) return c.override.no_rules ? undoButton(c.override) : changeButtons(c.override);
  if (c.state === 'no rules' || lacksGuard(c) || c.kind === 'culprit') return null;
  if (c.kind === 'switch' || c.kind === 'limit') return overrideButton(c);
  return (c.kind === 'guard' || c.key) && overrideButton({ ...c, kind: 'breaker' });
}
