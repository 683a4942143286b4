// Every instance on the same Redis, and their totals.

import { isListed, tone } from './conditions.js';
import { FAILED, REJECTED, health, now, sum } from './data.js';
import { h } from './dom.js';
import { feed } from './feed.js';
import { capital, number, perSecond, plural } from './format.js';
import { pagedRules, search } from './list.js';
import { elapsed, heading, nameLink, notice, pill, sample, section, table } from './parts.js';

const PAGE = 50;
const GONE_FOR_MS = 86_400_000;
const COLUMNS = {
  guard: [['Succeeded', ['success']], ['Failed', FAILED], ['Rejected', REJECTED], ['Fallbacks', ['fallbacks']]],
  limit: [['Admitted', ['admitted']], ['Rejected', ['refused']]],
};
const labels = (kind) => COLUMNS[kind].map(([label]) => label);

export function fleet() {
  const { instances, counts, fleet_error: error } = health();
  return [
    heading('Fleet', `${plural(instances.length, 'instance')}. Breakers are each instance’s own; overrides reach all.`, search('Filter guards and limits')),
    error && notice('warn', h('p', h('strong', 'The other instances cannot be seen. '), 'Their rows are how they last looked, and the totals leave them out.'), sample(capital(error))),
    table(['Instance', 'State', ...labels('guard'), 'Rules'], [...instances.map(instanceRow), ...gone(instances).map(goneRow)]),
    counts.guards > 0 && totals('guard', 'page'),
    counts.limits > 0 && totals('limit', 'limit-page'),
  ];
}

const cells = (kind, counts, rates) => COLUMNS[kind].map(([, columns]) => [
  h('span.rate', rates ? perSecond(sum(rates, columns)) : '–'),
  h('small.below', `${number(sum(counts, columns))} in all`),
]);

function instanceRow(instance) {
  const { name, self, stale, time, headline, conditions, more, totals: { outcomes, fallbacks, rates }, rules_version: version, sections } = instance;
  const [own] = health().instances;
  const differs = version !== own.rules_version || (sections && own.sections && sections !== own.sections);
  const named = conditions.map((c) => [c.name || c.kind, c.key, c.state].filter(Boolean).join(' '));
  return {
    key: name,
    cells: [
      [h('span.name', name), h('small.below', self ? 'this instance' : ['reported ', elapsed(time), ' ago'])],
      [pill(tone(instance), headline), named.length > 0 && h('small.details', stale && 'Last seen: ', named.join(', '), more > 0 && ` and ${number(more)} more`)],
      ...cells('guard', { ...outcomes, fallbacks }, !stale && (rates ?? {})),
      h('div.pills', h('code.version', version), differs && pill('warn', 'differs')),
    ],
  };
}

// gone returns the journal's entry for each instance that has lately stopped without leaving, and is not back.
function gone(instances) {
  const events = feed('the lost instances', 'journal?q=instance+stopped+without&n=20', 5000).data?.events ?? [];
  const isBack = (e) => instances.some(({ name }) => name === e.key);
  const lost = events.filter((e) => e.kind === 'instance' && e.key && !isBack(e) && now() - Date.parse(e.time) < GONE_FOR_MS);
  return [...Map.groupBy(lost, (e) => e.key).values()].map(([newest]) => newest);
}

const goneRow = ({ key, time, cause }) => ({
  key,
  cells: [
    [h('span.name', key), h('small.below', 'lost ', elapsed(time), ' ago')],
    [pill('warn', 'Gone'), h('small.details', capital(cause))],
    ...labels('guard').map(() => '–'),
    '–',
  ],
});

// spread names the trouble if the instances have only one.
function spread(conditions, { troubled, instances }) {
  const [only, another] = conditions.filter(isListed);
  const [colour, state] = only && !another && !only.key ? [tone(only), only.state] : ['warn', 'trouble'];
  return pill(colour, `${state} on ${troubled} of ${instances}`);
}

function totals(kind, param) {
  const row = ({ name, conditions, fleet, limit }) => ({
    key: name,
    cells: [
      h('div.pills', nameLink(kind, name),
        fleet.troubled > 0 && spread(conditions, fleet), limit?.dry_run && pill('quiet', 'dry run: it rejects nothing')),
      ...cells(kind, fleet.counts, fleet.rates),
    ],
  });
  return section(`Totals by ${kind}`, null,
    pagedRules(kind, PAGE, (rows) => table([capital(kind), ...labels(kind)], rows.map(row)), { fleet: true, param }));
}
