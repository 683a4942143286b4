// One key of a limit: what it has left, a fresh start, or another rate.

import { call } from './api.js';
import { changeButtons } from './change.js';
import { mayChange } from './data.js';
import { openDialog } from './dialog.js';
import { h } from './dom.js';
import { feed, redraw } from './feed.js';
import { whoAndWhy } from './fields.js';
import { capital, span, whole } from './format.js';
import { subject } from './held.js';
import { figures, notice } from './parts.js';

// A key may be a secret, so it stays out of every URL.
let chosen = null;

export function keyCard({ name, by = 'its label', most_refused: refused = [] }) {
  const onsubmit = (event) => {
    event.preventDefault();
    chosen = { name, key: event.target.elements.key.value.trim() };
    redraw();
  };
  return h('div.card', { key: `key of ${name}` },
    h('h2', 'One key'),
    h('form.lookup', { onsubmit },
      h('input', { name: 'key', required: true, autocomplete: 'off', list: 'refused-keys', 'aria-label': 'Key', placeholder: `A value of ${by}, or its fingerprint` }),
      h('datalist', { id: 'refused-keys' }, refused.map(({ key }) => key && h('option', { value: key }))),
      h('button', 'Show')),
    chosen?.name === name && quota(chosen));
}

function quota({ name, key }) {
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
      mayChange(target) && h('button', { 'aria-label': `Reset ${subject(target)}`, onclick: () => openDialog(resetForm(target)) }, 'Reset…'),
      changeButtons(target)),
  ];
}

const resetForm = ({ name, key }) => ({
  title: `Reset ${subject({ name, key })}`,
  confirm: () => 'Reset',
  fields: (values) => [h('p.reach', 'What this key has spent is forgotten. That cannot be undone.'), whoAndWhy(values, true)],
  send: async ({ reason, author }) => {
    await call('limits/reset', { name, key, reason, author });
    return `${subject({ name, key })} starts afresh`;
  },
});
