// Every limit with its use and most rejected keys, and one limit in full.

import { changeButtons } from './change.js';
import { DRY_RUN_USE, USE, chart } from './chart.js';
import { rowPills, tone } from './conditions.js';
import { health, history, inFleet } from './data.js';
import { detail } from './detail.js';
import { h } from './dom.js';
import { number, percent, plural } from './format.js';
import { keyCard } from './key.js';
import { pagedRules, search } from './list.js';
import { dotted, empty, figures, heading, keyBars, meter, nameLink, notice, sample } from './parts.js';
import { usageSection } from './usage.js';

const PAGE = 18;
const KEYS_ON_CARD = 3;

export const limits = () => [
  heading('Limits', 'What this instance admits and rejects.', search('Filter limits')),
  health().counts.limits ? pagedRules('limit', PAGE, cards) : empty('No limits', 'Add one under limits in the rules.'),
];

const buttons = ({ name }) => changeButtons({ kind: 'limit', name });

// Redis holds the keys of a fleet limit, so an instance cannot count them.
const holdsKeys = (l) => l.scope !== 'fleet' || !inFleet();

const use = (l) => (l.dry_run ? DRY_RUN_USE : USE);

function cards(rows) {
  const past = history('limit', rows.map((row) => row.name), 120);
  return h('div.cards', rows.map(({ name, limit: l, conditions }) =>
    h('article.card', { key: name, class: tone(conditions[0]) },
      h('header', h('h3', nameLink('limit', name)), rowPills(conditions)),
      !l.no_rules && terms(l),
      chart(`use ${name}`, use(l), past(name), 'small'),
      spent(l),
      unsettled(l),
      mostRejected(l, KEYS_ON_CARD),
      h('footer', h('span', l.by && holdsKeys(l) ? plural(l.keys, 'key') : ''), h('div.actions', !l.no_rules && buttons(l))))));
}

const terms = (l) => h('p.terms', dotted(
  h('b', l.rate), l.by && `by ${l.by}`, l.tier_by && `tiers by ${l.tier_by}`, l.algorithm, l.zone, l.scope === 'fleet' && 'fleet', l.dry_run && 'dry run',
  l.notify_at && `notifies at ${l.notify_at.map(percent).join(', ')}`,
));

// Only a limit without keys has one quota to show. One that comes back within moments
// looks unspent at any traffic below its rate, so there the chart says more.
function spent({ by, keys, rate, algorithm, no_rules: noRules, spent: share = 0 }) {
  if (by || keys > 1 || noRules || !(Number.parseFloat(rate) > 0)) return null;
  const shortPeriod = algorithm?.endsWith('bucket') ? /\/[\d.]*(ms|s|m|min)$/ : /\/[\d.]*(ms|s)$/;
  if (shortPeriod.test(rate)) return null;
  return h('div.bar', h('span', 'Spent of the quota'), h('b', percent(share)), meter(share, 'held'));
}

const unsettled = (l) => l.unsettled > 0 &&
  h('p.terms', h('b', `${plural(l.unsettled, 'call')} unsettled`), `: no cost was found at ${l.settle}, so the estimate stood.`);

// The empty key stands for the calls that lack the limit's label.
const mostRejected = (l, n) => keyBars(
  `${l.dry_run ? 'Would reject most' : 'Most rejected'} in the last 5 minutes`, l.most_refused?.slice(0, n), `calls with no ${l.by ?? 'key'}`);

function countsNotKept({ kept_in: keptIn, keep_error: error }) {
  if (error) return notice('bad', 'The state folder fails, so a restart would lose what is spent meanwhile.', sample(error));
  return keptIn === 'memory' && notice('warn', 'There is no store for these counts, so a restart forgets them.');
}

export const limit = () => detail('limit', buttons, ({ name, limit: l }) => [
  countsNotKept(l),
  h('div.pair', { key: 'charts' },
    h('div.card', h('h2', 'Calls'), chart('use', use(l), history('limit', [name], 300)(name), 'large')),
    h('div.card', h('h2', 'Use'),
      figures(['Rate in force', l.rate], ['Admitted', number(l.admitted)], [l.dry_run ? 'Would reject' : 'Rejected', number(l.refused)], holdsKeys(l) && ['Keys', number(l.keys)]),
      l.tiers && figures(...Object.entries(l.tiers).map(([tier, rate]) => [`Tier ${tier}`, rate])),
      spent(l),
      unsettled(l),
      mostRejected(l, Infinity))),
  (l.by || l.keys > 1) && keyCard(l),
  l.usage_by && usageSection(l),
]);
