// The buttons that set and undo overrides. A target is {kind, name, key}.

import { mayChange, overrideOf } from './data.js';
import { openDialog } from './dialog.js';
import { h } from './dom.js';
import { overrideForm, undoForm } from './form.js';
import { subject } from './held.js';

export const changeButtons = (target) => [overrideOf(target) && undoButton(overrideOf(target)), overrideButton(target)];

export function overrideButton({ kind, name, key }) {
  const target = { kind, name, key };
  const override = overrideOf(target);
  const [label, text] = kind === 'fault'
    ? [`Drill ${name}`, override ? 'Change drill…' : 'Drill…']
    : [`Override ${kind} ${subject(target)}`, override ? 'Change…' : 'Override…'];
  return mayChange(target) && h('button', { key: label, 'aria-label': label, onclick: () => openDialog(overrideForm(target)) }, text);
}

export function undoButton(o) {
  const [label, text] = o.kind === 'fault' ? [`End drill of ${o.name}`, 'End drill…'] : [`Undo override of ${o.kind} ${subject(o)}`, 'Undo…'];
  return mayChange(o) && h('button.primary', { key: label, 'aria-label': label, onclick: () => openDialog(undoForm(o)) }, text);
}
