// What surrounds every view: navigation, the state of the connection and the theme.

import { forgetToken, hasToken } from './api.js';
import { tone } from './conditions.js';
import { access, health, healthFeed, inFleet, knownOverrides, status, writable } from './data.js';
import { h } from './dom.js';
import { isStale, redraw, staleFeeds } from './feed.js';
import { capital, clock, number, span } from './format.js';
import { href } from './route.js';

const THEMES = ['auto', 'light', 'dark'];

export const brand = () => h('div.brand', h('img', { src: 'web/icon.svg', alt: '', width: 26, height: 26 }), 'Fusebox');

// pages are in the order of their keys, from 1.
export const pages = () => ['overview', 'guards', 'limits', 'switches', 'overrides', 'incidents', 'journal', 'rules', ...(inFleet() ? ['fleet'] : [])];

export const connectionLost = () => isStale(healthFeed());

export function shell(page, content) {
  const lost = connectionLost();
  const stale = staleFeeds();
  return h('div.shell', { class: lost && 'lost' },
    h('button.skip', { onclick: () => document.querySelector('main').focus() }, 'Skip to the content'),
    h('aside.side', brand(), navigation(page), footer(lost ? ['bad', 'Offline'] : stale.length ? ['warn', 'Partly stale'] : ['good', 'Live'])),
    h('div.page', lost ? lostBanner() : stale.length > 0 && staleBanner(stale), h('main', { tabindex: -1 }, content)));
}

function navigation(current) {
  const { kinds, level, instances, conditions, more } = health();
  const badge = (count, colour) => count > 0 && h('span.badge', { class: colour }, number(count));
  const ofKind = (kind) => kinds[kind] && badge(kinds[kind].count, tone(kinds[kind]));
  const badges = {
    overview: badge(conditions.length + more, tone({ level })),
    guards: ofKind('guard'),
    limits: ofKind('limit'),
    switches: ofKind('switch'),
    overrides: badge(knownOverrides().length, 'held'),
    rules: ofKind('rules'),
    fleet: badge(instances.length, kinds.fleet || kinds.instance ? 'warn' : 'quiet'),
  };
  return h('nav', { 'aria-label': 'Views' }, pages().map((page, i) =>
    h('a', { href: href(page), 'aria-current': page === current && 'page', title: `Key ${i + 1}` }, capital(page), badges[page])));
}

function footer([colour, link]) {
  const signOut = () => {
    forgetToken();
    location.reload();
  };
  return h('footer',
    h('p.link', { class: colour }, h('span.lamp'), link, !writable() && h('span.readonly', 'read-only')),
    access().name && h('p.identity', { title: 'Signed in as' }, `${access().name} (${access().role})`),
    h('p.instance', { title: 'This instance' }, status().instance),
    h('div.actions',
      h('button', { onclick: nextTheme }, `Theme: ${theme()}`),
      hasToken() && h('button', { onclick: signOut }, 'Sign out')));
}

function lostBanner() {
  const { data, error, at } = healthFeed();
  return h('div.banner',
    h('strong', { role: 'alert' }, 'Connection lost. '),
    `${capital(error?.message ?? 'Fusebox is slow to respond.')} This is how things were at ${clock(data.status.time)}, ${span(performance.now() - at)} ago. Still trying.`);
}

const staleBanner = (feeds) => h('div.banner.warn',
  h('strong', { role: 'alert' }, 'Not all of this is current. '),
  feeds.map(({ name, error, at }) => `${capital(name)}: ${span(performance.now() - at)} old (${error?.message ?? 'slow to arrive'}). `));

const theme = () => localStorage.getItem('fusebox.theme') ?? 'auto';

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

function nextTheme() {
  localStorage.setItem('fusebox.theme', THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  applyTheme();
  redraw();
}
