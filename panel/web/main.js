// Draws the view that the URL names, whenever data arrives or the URL changes.

import { healthFeed } from './data.js';
import { GROUPS } from './detail.js';
import { closeDialog, dialogOpen, drawDialog } from './dialog.js';
import { h, patch } from './dom.js';
import { drawTokenPrompt, entry } from './entry.js';
import { redraw, start } from './feed.js';
import { fleet } from './fleet.js';
import { capital } from './format.js';
import { guard, guards } from './guards.js';
import { incident, incidents } from './incidents.js';
import { journalPage } from './journal.js';
import { limit, limits } from './limits.js';
import { overrides } from './overrides.js';
import { overview } from './overview.js';
import { changeView, keepPlace, watchPlace } from './place.js';
import { follow, href, route, stay } from './route.js';
import { rulesPage } from './rules.js';
import { applyTheme, connectionLost, pages, shell } from './shell.js';
import { oneSwitch, switches } from './switches.js';

const VIEWS = new Map(Object.entries({
  overview, guards, guard, limits, limit, switches, switch: oneSwitch, overrides, incidents, incident, journal: journalPage, rules: rulesPage, fleet,
}));
const app = document.getElementById('app');

function draw() {
  const { data, error } = healthFeed();
  drawTokenPrompt(error);
  if (!data) {
    document.title = 'Fusebox';
    patch(app, [entry(error)]);
    return;
  }
  const view = VIEWS.has(route().view) ? route().view : 'overview';
  document.title = `${connectionLost() ? 'Connection lost' : capital(data.headline)} · Fusebox`;
  const content = h('div.view', { key: view }, VIEWS.get(view)());
  drawDialog();
  patch(app, [shell(GROUPS[view] ?? view, content)]); // last, since it tells of the feeds that the others named
}

function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest('input, dialog') || !healthFeed().data) return;
  const page = pages()[event.key - 1];
  if (page) {
    location.hash = href(page);
  } else if (event.key === '/') {
    event.preventDefault();
    document.querySelector('.search')?.focus();
  }
}

// With a dialog open, Back closes it and leaves the view as it is.
function navigate() {
  if (dialogOpen()) {
    stay();
    closeDialog();
  } else {
    changeView(follow);
  }
  redraw();
}

addEventListener('keydown', shortcut);
addEventListener('hashchange', navigate);
setInterval(redraw, 1000); // countdowns and a silent connection need no data to change
applyTheme();
watchPlace();
start(() => keepPlace(draw));
