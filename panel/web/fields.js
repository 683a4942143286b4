// The controls of a form. Each shows the entry of values that it is named after.

import { access } from './data.js';
import { h } from './dom.js';
import { redraw } from './feed.js';

const DURATIONS = ['5m', '30m', '1h', '4h', '1d'];

export const field = (label, values, name, props, hint) => h('label.field', { key: name },
  h('span', label),
  h('input', { name, value: values[name], autocomplete: 'off', ...props }),
  hint && h('small', hint));

// choices takes [value, label, effect] triples.
export const choices = (label, values, name, options) => h('div.choices', { role: 'radiogroup', 'aria-label': label },
  options.map(([value, title, effect]) => h('label.choice',
    h('input', { type: 'radio', name, value, checked: values[name] === value }),
    h('span', h('strong', title), h('small', effect)))));

export const duration = (values, placeholder) => h('div.duration',
  field('For', values, 'for', { placeholder }),
  h('div.presets', DURATIONS.map((text) => h('button', {
    type: 'button', 'aria-pressed': String(values.for === text),
    onclick: () => {
      values.for = text;
      redraw();
    },
  }, text))));

// The API says when these are too long. A maxlength would cut pasted text without a word.
export const whoAndWhy = (values, autofocus) => [
  field('Reason', values, 'reason', { autofocus, placeholder: 'What the next person should know' }),
  access().name
    ? h('p.reach', { key: 'author' }, `This is recorded as ${access().name}.`)
    : field('Your name', values, 'author', { autocomplete: 'name' }),
];
