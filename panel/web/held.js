// An override in words.

import { status } from './data.js';
import { h } from './dom.js';
import { capital, latency, percent } from './format.js';
import { countdown, dotted } from './parts.js';

// An override calls a guard its breaker or, for a drill, its fault.
export const ruleKind = (kind) => ({ breaker: 'guard', bulkhead: 'guard', waiting_room: 'guard', fault: 'guard', quota: 'limit' })[kind] ?? kind;

export const subject = ({ name, key }) => (key ? `${name} for ${key}` : name);

export function effect(o) {
  if (o.kind === 'fault') return `drill: ${percent(o.share)} of attempts ${o.delay_ns ? `start ${latency(o.delay_ns / 1e6)} late` : 'fail'}`;
  return o.kind === 'limit' ? `held at ${o.rate}` : `held ${o.state}`;
}

export const isOwn = (o) => o.local && (o.instance ?? status().instance) === status().instance && !o.elsewhere;

// extent says where an override applies, unless that is everywhere.
export function extent(o) {
  if (o.no_rules) return 'covers nothing: the rules lack this name';
  if (o.local) return isOwn(o) ? 'this instance only' : `on ${o.instance} only`;
  return o.elsewhere && 'on the other instances, not this one';
}

export const overrideInFull = (o) => dotted(
  h('strong', capital(effect(o))),
  o.reason ? h('q', o.reason) : 'no reason given',
  o.author && `by ${o.author}`,
  ['ends in ', countdown(o.until)],
  extent(o),
);
