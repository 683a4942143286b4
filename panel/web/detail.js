// The frame of a page about one rule: its conditions, its figures, its rules in words and its journal.

import { conditionList, isListed, rowPills } from './conditions.js';
import { own, ruleFeed, rulesFeed } from './data.js';
import { h } from './dom.js';
import { capital } from './format.js';
import { latestIncidents } from './incidents.js';
import { journal } from './journal.js';
import { empty, heading, more, placeholder, section } from './parts.js';
import { paramsOf, route } from './route.js';
import { words } from './rules.js';

export const GROUPS = { guard: 'guards', limit: 'limits', switch: 'switches', incident: 'incidents' };
const EVENTS = 20;
const INCIDENTS = 5;

// detail passes the rule's row to buttons and to body.
export function detail(kind, buttons, body) {
  const { name = '' } = route().params;
  const back = more(GROUPS[kind], `All ${GROUPS[kind]}`, paramsOf(GROUPS[kind]));
  const subtitle = [`${capital(kind)} · `, back];
  const rule = ruleFeed(kind, name);
  if (!rule.data) return [heading(name, subtitle), placeholder(rule)];

  const row = rule.data.rows.find((r) => r.name === name);
  const hasRules = row && !row[kind].no_rules;
  const conditions = row?.conditions.filter(isListed) ?? [];
  const said = own(rulesFeed(name).data?.[GROUPS[kind]], name);
  return [
    heading([name, row && rowPills(row.conditions)], subtitle, hasRules && !row.guard?.upstream && buttons(row)),
    conditions.length > 0 && conditionList(conditions, hasRules),
    hasRules && body(row),
    !row && empty(`There is no such ${kind} here`),
    row?.guard?.upstream && h('small', 'This upstream has no guard. Its calls are counted, and no rule applies to them.'),
    latestIncidents({ name, n: INCIDENTS }),
    said && section('Rules', null, h('div.card', words(said))),
    row && section('Journal', more('journal', 'Earlier entries', { name, about: kind }), journal({ name, about: kind, n: EVENTS })),
  ];
}
