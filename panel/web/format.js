// Numbers and times as people read them.

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const integer = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const small = new Intl.NumberFormat('en', { maximumSignificantDigits: 2 });
const timeOfDay = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const fullTime = new Intl.DateTimeFormat('en-GB', {
  day: 'numeric', month: 'short', year: 'numeric', hour: '2-digit', minute: '2-digit', timeZoneName: 'short',
});
const dayOfYear = new Intl.DateTimeFormat('en-GB', { day: 'numeric', month: 'short' });

export const number = (n = 0) => (n >= 10_000 ? compact : n >= 10 ? integer : small).format(n);
export const whole = (n) => integer.format(n);
export const perSecond = (n) => `${number(n)}/s`;
export const percent = (ratio) => `${number(ratio * 100)}%`;
export const plural = (n, one, many = `${one}s`) => `${whole(n)} ${n === 1 ? one : many}`;
export const latency = (ms) => (ms >= 1000 ? `${small.format(ms / 1000)} s` : `${number(ms)} ms`);
export const date = (time) => fullTime.format(new Date(time));
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function clock(time) {
  const at = new Date(time);
  const today = at.toDateString() === new Date().toDateString();
  return today ? timeOfDay.format(at) : `${dayOfYear.format(at)} ${timeOfDay.format(at)}`;
}

// span writes milliseconds in their two largest units: "4m 07s".
export function span(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  const pair = (big, bigUnit, rest, unit) => `${Math.floor(big)}${bigUnit} ${String(Math.floor(rest)).padStart(2, '0')}${unit}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return pair(s / 60, 'm', s % 60, 's');
  if (s < 86_400) return pair(s / 3600, 'h', (s % 3600) / 60, 'm');
  return pair(s / 86_400, 'd', (s % 86_400) / 3600, 'h');
}

const MAX_LISTED = 8;
export const someOf = (items) => items.slice(0, MAX_LISTED).join(', ') + (items.length > MAX_LISTED ? ` and ${items.length - MAX_LISTED} more` : '');
