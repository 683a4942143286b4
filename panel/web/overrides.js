// The overrides and drills in force anywhere, each with a countdown and its undo.

import { undoButton } from './change.js';
import { now, query, status } from './data.js';
import { h } from './dom.js';
import { feed } from './feed.js';
import { clock } from './format.js';
import { effect, extent, ruleKind } from './held.js';
import { filterText, nothingMatches, paged, search } from './list.js';
import { countdown, empty, heading, meter, nameLink, notice, pill, placeholder, sample, table } from './parts.js';

const PAGE = 50;

export function overrides() {
  const found = feed('the overrides', `overrides/list?${query(filterText() ? { q: filterText() } : { newest: true })}`, 1000, { scope: 'all' });
  const unlisted = filterText() ? 0 : (status()?.unlisted_overrides ?? []).reduce((sum, more) => sum + more.count, 0);
  return [
    heading('Overrides', 'Each beats the rules until it ends.', search('Filter overrides')),
    found.data?.store_error && notice('warn', 'The store is unavailable, so other instances may have more.', sample(found.data.store_error)),
    unlisted > 0 && notice('held', `${unlisted} older overrides of single keys are not listed. Filter to find one.`),
    found.data ? list(found.data.overrides) : placeholder(found),
  ];
}

function list(all) {
  if (!all.length) return filterText() ? nothingMatches() : empty('No overrides', 'The rules decide everything. Set an override from a guard, a limit or a switch.');
  const soonestFirst = all.toSorted((a, b) => Date.parse(a.until) - Date.parse(b.until));
  return paged(soonestFirst, PAGE, (shown) => table(['Rule', 'Effect', 'Reason', 'Set', 'Ends in', ''], shown.map(row)));
}

function row(o) {
  const [since, until] = [Date.parse(o.since), Date.parse(o.until)];
  return {
    key: JSON.stringify([o.kind, o.name, o.key, o.instance]),
    cells: [
      [nameLink(ruleKind(o.kind), o.name), h('small.below', ruleKind(o.kind), o.key && [', for ', h('code', o.key)])],
      [pill(o.no_rules ? 'warn' : 'held', effect(o)), extent(o) && h('small.below', extent(o))],
      o.reason,
      [h('time', clock(o.since)), o.author && h('small.below', `by ${o.author}`)],
      [countdown(o.until), meter(Math.max(0, (until - now()) / (until - since)), 'held')],
      h('div.actions', undoButton(o)),
    ],
  };
}
