// What each key of a limit has spent in a day or a month.

import { call } from './api.js';
import { h } from './dom.js';
import { redraw } from './feed.js';
import { capital, whole } from './format.js';
import { empty, notice, section, table } from './parts.js';

const ROWS = 50;
const TIMEOUT_MS = 600_000;

// A listing reads every key from the store, so it is fetched when asked for, and not polled.
let listing = {};

const path = (params) => `limits/usage?${new URLSearchParams(params)}`;

async function load(name, period) {
  const asked = { name, period };
  listing = asked;
  try {
    asked.data = await call(path({ name, period, n: ROWS + 1 }), null, { timeoutMs: TIMEOUT_MS });
  } catch (error) {
    asked.error = error;
  }
  redraw();
}

// A link could not carry the token, so the file is fetched and then handed to the browser.
async function download({ name, period }) {
  const asked = listing;
  try {
    const file = await call(path({ name, period, format: 'csv' }), null, { timeoutMs: TIMEOUT_MS, asFile: true });
    const link = Object.assign(document.createElement('a'), { href: URL.createObjectURL(file), download: `${name}-${period}.csv` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), TIMEOUT_MS);
  } catch (error) {
    asked.error = error;
    redraw();
  }
}

export function usageSection({ name, usage_by: unit }) {
  if (listing.name !== name) load(name, 'current');
  const { data, error } = listing;
  const onsubmit = (event) => {
    event.preventDefault();
    load(name, event.target.elements.period.value);
    redraw();
  };
  const example = unit === 'month' ? '2027-01' : '2027-01-31';
  const form = h('form.lookup', { key: name, onsubmit },
    h('input', { name: 'period', autocomplete: 'off', 'aria-label': 'Period', placeholder: `current, previous or ${example}` }),
    h('button', 'List'),
    data && h('button', { type: 'button', onclick: () => download(data) }, 'Download CSV'));
  return section(data ? `Usage in ${data.period}` : 'Usage', form,
    error && notice('bad', capital(error.message)),
    data ? rows(data) : !error && empty('Loading…'));
}

function rows({ keys }) {
  if (keys.length === 0) return empty('Nothing was spent');
  const row = ({ key, tier, spent }) => ({ key, cells: [key ? h('code', key) : 'calls with no key', tier, whole(spent)] });
  return [
    table(['Key', 'Tier', 'Spent'], keys.slice(0, ROWS).map(row)),
    keys.length > ROWS && h('p', `These ${ROWS} have spent most. The CSV has every key.`),
  ];
}
