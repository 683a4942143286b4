// SVG charts. The drawing stretches to its box; the labels are HTML, so they do not.

import { h } from './dom.js';
import { redraw } from './feed.js';
import { clock, latency, perSecond, span } from './format.js';

const MIN_POINTS = 20;
const WIDTH = 1000;
const HEIGHT = 100;

// Each series is [column, label, 'area' or 'line']. Areas stack, from the bottom.
export const TRAFFIC = {
  format: perSecond, idle: 'No calls',
  series: [
    ['success', 'Succeeded', 'area'], ['checked', 'Allowed', 'area'], ['neutral', 'Neutral', 'area'],
    ['failure', 'Failed', 'area'], ['timeout', 'Timed out', 'area'],
    ['open', 'Open', 'area'], ['full', 'Full', 'area'], ['limited', 'Limited', 'area'], ['degraded', 'Degraded', 'area'],
    ['fallbacks', 'Fallbacks', 'line'], ['hedges', 'Hedges', 'line'],
  ],
};
export const LATENCY = { format: latency, idle: 'No calls ran', gaps: true, series: [['p50_ms', 'Median', 'line'], ['p99_ms', 'p99', 'line']] };
export const USE = { format: perSecond, idle: 'No calls', series: [['admitted', 'Admitted', 'area'], ['refused', 'Rejected', 'area']] };
export const DRY_RUN_USE = { ...USE, series: [['admitted', 'Would admit', 'area'], ['refused', 'Would reject', 'area']] };

// The chart that is being read, and how many points back from the newest.
let cursor = null;

// chart draws a history. Size is 'small', 'strip' or 'large'.
export function chart(id, kind, { times, columns, waiting }, size) {
  const series = kind.series.filter(([column]) => columns[column]);
  const slots = Math.max(times.length, MIN_POINTS) - 1;
  const x = (i) => (WIDTH * (slots - (times.length - 1 - i))) / slots;
  const layers = stack(series, columns, times.length);
  const top = ceiling(Math.max(0, ...layers.flatMap((layer) => layer.upper)));
  const point = (value, i) => `${x(i).toFixed(1)},${(HEIGHT - (HEIGHT * value) / top).toFixed(1)}`;

  const blank = waiting ? 'Loading…' : kind.idle;
  const hovering = cursor?.id === id && series.length > 0;
  const at = Math.max(0, times.length - 1 - (hovering ? cursor.back : 0));
  const values = series.map(([column, label]) => {
    const value = columns[column][at];
    return [column, label, kind.gaps && !value ? '–' : kind.format(value)];
  });
  return h('figure.chart', { key: id, class: size },
    h('div.plot', {
      ...reader(id, slots, size === 'large'), role: 'img',
      'aria-label': values.map(([, label, value]) => `${label} ${value}`).join(', ') || blank,
    },
    h('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none' },
      h('path.grid', { d: `M0,0H${WIDTH}M0,${HEIGHT / 2}H${WIDTH}` }),
      layers.map((layer) => h('path', { key: layer.column, class: `${layer.shape} ${layer.column}`, d: outline(layer, point, kind.gaps) })),
      hovering && h('path.cursor', { d: `M${x(at)},0V${HEIGHT}` })),
    series.length ? h('span.top', kind.format(top)) : h('span.idle', blank),
    hovering && h('span.when', clock(times[at]))),
    size === 'large' && h('div.axis', h('span', `${span((slots + 1) * 1000)} ago`), h('span', 'now')),
    h('figcaption.legend', values.map(([column, label, value]) => h('span', { key: column }, h('i', { class: column }), label, h('b', value)))));
}

function stack(series, columns, length) {
  let floor = Array(length).fill(0);
  return series.map(([column, , shape]) => {
    if (shape === 'line') return { column, shape, upper: columns[column] };
    const lower = floor;
    floor = lower.map((value, i) => value + columns[column][i]);
    return { column, shape, lower, upper: floor };
  });
}

// A line breaks where it has no value. A lone point is drawn as a dash.
function outline({ lower, upper }, point, gaps) {
  if (lower) return `M${[...upper.map(point), ...lower.map(point).reverse()].join('L')}Z`;
  const drawn = (i) => upper[i] > 0 || (!gaps && i >= 0 && (upper[i - 1] > 0 || upper[i + 1] > 0));
  const step = (value, i) => (drawn(i - 1) ? `L${point(value, i)}` : `M${point(value, i)}${drawn(i + 1) ? '' : 'h-8'}`);
  return upper.map((value, i) => (drawn(i) ? step(value, i) : '')).join('');
}

// ceiling rounds up to a number that makes a good top for an axis.
function ceiling(value) {
  if (value === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1.5, 2, 3, 4, 5, 6, 8, 10, 15].find((step) => step * unit >= value * 1.05);
}

// reader lets the pointer, or the arrow keys, move along a chart. A tap's reading stays until the focus leaves.
function reader(id, slots, focusable) {
  const move = (back) => {
    cursor = back === null ? null : { id, back: Math.min(Math.max(Math.round(back), 0), slots) };
    redraw();
  };
  const follow = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    move(((box.right - event.clientX) / box.width) * slots);
  };
  const leave = () => cursor?.id === id && move(null);
  return {
    tabindex: focusable ? 0 : -1,
    onpointerdown: follow,
    onpointermove: follow,
    onkeydown: (event) => {
      const step = { ArrowLeft: 1, ArrowRight: -1 }[event.key];
      if (step) move((cursor?.id === id ? cursor.back : 0) + step);
    },
    onpointerleave: (event) => event.pointerType === 'mouse' && leave(),
    onpointercancel: leave,
    onblur: leave,
  };
}
