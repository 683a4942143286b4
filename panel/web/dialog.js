// The dialog in which a change is confirmed, and in which it may fail.

import { status } from './data.js';
import { h, patch } from './dom.js';
import { redraw, refresh } from './feed.js';
import { capital } from './format.js';
import { notice, sample } from './parts.js';

const TOAST_MS = 5000;
const dialog = document.getElementById('dialog');
const toast = document.getElementById('toast');
let current = null;
let toastTimer;

// openDialog takes {title, values, fields(values), confirm(values), send(values), storable}.
// Inputs are named after their values. Send resolves to what has happened, in words.
// A storable change can be applied to this instance alone if the store fails.
export function openDialog(form) {
  current = { ...form, values: { reason: '', author: localStorage.getItem('fusebox.author') ?? '', ...form.values } };
  patch(dialog, []);
  drawDialog();
  dialog.showModal();
}

export const dialogOpen = () => dialog.open;
export const closeDialog = () => dialog.close();

dialog.addEventListener('close', () => {
  if (!dialog.open) current = null;
  redraw();
});

// drawDialog is called with each drawing of the page, so that a form can use feeds.
export function drawDialog() {
  if (!current) return;
  const { title, values, fields, confirm, failure, busy, storable } = current;
  const offerLocal = storable && failure?.code === 'store-away';
  patch(dialog, [h('form', { onsubmit: submit, oninput: edit, 'aria-busy': busy && 'true' },
    h('h2', { id: 'dialog-title' }, title),
    fields(values),
    h('div.outcome', { role: 'alert' }, failure && explain(failure, offerLocal)),
    h('footer.actions',
      h('button', { key: 'cancel', type: 'button', onclick: closeDialog }, busy ? 'Close' : 'Cancel'),
      h('button.primary', { key: 'send', 'aria-disabled': busy && 'true' }, busy ? 'Sending…' : confirm(values)),
      offerLocal && h('button.local', { name: 'local', 'aria-disabled': busy && 'true' }, 'Apply to this instance only')))]);
}

function explain({ code, message, unconfirmed, wasThere }, offerLocal) {
  if (code === 'unreachable') return notice('bad', `${message} The change may have been made: check before you repeat it.`);
  if (code === 'token-needed') return notice('warn', 'The token had changed, so nothing was done. Send it again.');
  if (wasThere) return notice('warn', 'This has an override already, shown above. Send again to replace it.');
  if (code === 'conflict') return notice('warn', 'The override changed while this form was open, so nothing was done. Check it above, then send again.');
  if (!offerLocal) return notice('bad', capital(message));
  return notice('warn',
    h('p', h('strong', `The store did not confirm the change${unconfirmed ? ', though it may have been made' : ''}. `),
      `You can apply it to ${status().instance} alone. No other instance will follow it, and a restart forgets it.`),
    sample(message));
}

function edit({ target }) {
  current.values[target.name] = target.value;
  redraw();
}

async function submit(event) {
  event.preventDefault();
  const form = current;
  if (form.busy) return;
  form.busy = true;
  drawDialog();
  localStorage.setItem('fusebox.author', form.values.author);
  try {
    const local = event.submitter?.name === 'local';
    const outcome = await form.send({ ...form.values, local });
    announce(`${outcome}.`);
    if (current === form) dialog.close();
  } catch (failure) {
    form.failure = failure;
    if (current !== form) announce(`${form.title}: ${failure.message}`);
  }
  form.busy = false;
  refresh();
  redraw();
}

function announce(text) {
  patch(toast, [h('p', text)]);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(toast, []), TOAST_MS);
}
