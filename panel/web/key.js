// One key of a limit: what it has left, a fresh start, or another rate.

import { call } from './api.js';
import { changeButtons } from './change.js';
import { inFleet, mayChange, status } from './data.js';
import { openDialog } from './dialog.js';
import { h } from './dom.js';
import { feed, redraw } from './feed.js';
import { whoAndWhy } from './fields.js';
import { capital, span, whole } from './format.js';
import { subject } from './held.js';
import { figures, notice } from './parts.js';

// A key may be a secret, so it stays out of every URL. Shown is set from Show until the field next changes.
let entry = null;

export function keyCard({ name, by = 'its label', most_refused: refused = [] }) {
  if (entry?.name !== name) entry = { name, typed: '', shown: false };
  const enter = (typed, shown) => {
    entry = { name, typed, shown };
    redraw();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    enter(event.target.elements.key.value, true);
  };
  return h('div.card', { key: `key of ${name}` },
    h('h2', 'One key'),
    h('form.lookup', { onsubmit, oninput: (event) => enter(event.target.value, false) },
      h('input', {
        name: 'key', value: entry.typed, required: true, autocomplete: 'off', list: 'refused-keys',
        'aria-label': 'Key', placeholder: `A value of ${by}, or its fingerprint`,
      }),
      h('datalist', { id: 'refused-keys' }, refused.map(({ key }) => key && h('option', { value: key }))),
      h('button', 'Show')),
    entry.shown && quota({ name, key: entry.typed.trim() }));
}

function quota({ name, key }) {
  if (!key) return notice('warn', 'Type a key: this is only spaces.');
  const { data, error } = feed('the key', 'limits/key', 2000, { body: { name, key } });
  if (!data) return error ? notice('bad', capital(error.message)) : h('p', 'Loading…');
  const target = { kind: 'limit', name, key: data.key };
  return [
    figures(
      ['Key', h('code', data.key)],
      ['Rate', data.rate],
      (data.tier || data.tier_unknown) && ['Tier', data.tier ?? 'unknown'],
      ['Spent', data.spent ? whole(data.spent) : 'no calls counted'],
      'remaining' in data && ['Remaining', whole(data.remaining)],
      data.retry_after_ns > 0 && ['Admitted again in', span(data.retry_after_ns / 1e6)],
      data.reset_ns > 0 && ['Full again in', span(data.reset_ns / 1e6)]),
    h('div.actions',
      mayChange(target) && h('button', { 'aria-label': `Reset ${subject(target)}`, onclick: () => openDialog(resetForm(target, data.scope)) }, 'Reset…'),
      changeButtons(target)),
  ];
}

function resetForm({ name, key }, scope) {
  const hereOnly = scope !== 'fleet' && inFleet();
  const where = hereOnly ? ` on ${status().instance} only. The other instances keep their own counts` : '';
  return {
    title: `Reset ${subject({ name, key })}`,
    confirm: () => 'Reset',
    fields: (values) => [
      h('p.reach', `What ${key} has spent is forgotten${where}. That cannot be undone.`),
      whoAndWhy(values, true),
    ],
    send: async ({ reason, author }) => {
      await call('limits/reset', { name, key, reason, author });
      return `${subject({ name, key })} starts afresh${where}`;
    },
  };
}
