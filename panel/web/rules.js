// The rules in force, in plain words and as a file, and any reload that was refused.

import { health, rulesFeed, status } from './data.js';
import { h } from './dom.js';
import { capital, clock, plural } from './format.js';
import { filterText, paged, search } from './list.js';
import { dotted, empty, heading, nameLink, notice, placeholder, sample, table } from './parts.js';
import { route, setParams } from './route.js';

const PAGE = 50;
const REFUSALS = 5;

export const words = (lines) => h('ul.words', lines.map((line) => h('li', capital(line))));

export function rulesPage() {
  const { version, since, error, reloads, refused_reloads: refused } = status().rules;
  const asFile = route().params.as === 'file';
  const tab = (text, as, pressed) => h('button', { 'aria-pressed': String(pressed), onclick: () => setParams({ as }) }, text);
  const all = rulesFeed();
  return [
    heading('Rules',
      dotted(['Version ', h('code', version)], `in force since ${clock(since)}`, plural(reloads, 'reload'), refused > 0 && `${refused} refused`),
      !asFile && search('Filter rules'), h('div.tabs', tab('In words', null, !asFile), tab('As a file', 'file', asFile))),
    error && notice('bad', h('p', h('strong', 'The latest reload was refused. '), 'The rules below are still in force.'), sample(error)),
    health().instances.slice(1).flatMap(refusalOn).slice(0, REFUSALS),
    !all.data ? placeholder(all) : asFile ? h('pre.card.file', { tabindex: 0 }, all.data.yaml) : inWords(all.data),
  ];
}

const refusalOn = ({ name, conditions }) => conditions.filter((c) => c.kind === 'rules').map((c) =>
  notice('bad', h('p', h('strong', `${name} refused its latest reload. `), 'It keeps its last good rules.'), sample(c.error)));

function inWords({ guards, limits, switches }) {
  const items = Object.entries({ guard: guards, limit: limits, switch: switches })
    .flatMap(([kind, group]) => Object.entries(group).map(([name, lines]) => ({ kind, name, lines })));
  if (!items.length) return empty('No rules', 'Everything passes.');
  const text = filterText().toLowerCase();
  return paged(items.filter(({ name }) => name.toLowerCase().includes(text)), PAGE, (shown) => table(['Rule', 'What it does'], shown.map(({ kind, name, lines }) => ({
    key: `${kind} ${name}`,
    cells: [[nameLink(kind, name), h('small.below', kind)], words(lines)],
  }))));
}
