// A line chart of the last minutes.

import { bytes, card, h } from './dom.js';

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [600, 170, 66, 8, 20];
export const LONGEST_MS = 600_000;

function shape(name, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** The least round number that is not below `value`. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((it) => it * unit >= value);
}

/** `series` maps each label to its key in the points, which also have `ms`. */
export function chart(title, points, series, format) {
  const keys = Object.values(series);
  const last = points.at(-1);
  const span = Math.max(30_000, last.ms - points[0].ms);
  const most = Math.max(1, ...points.flatMap((point) => keys.map((key) => point[key])));
  const unit = format === bytes ? 1024 ** Math.floor(Math.log2(most) / 10) : 1;
  const top = unit * ceiling(most / unit);
  const x = (ms) => WIDTH - ((last.ms - ms) / span) * (WIDTH - LEFT);
  const y = (value) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - BOTTOM - TOP);
  const label = (left, down, anchor, text) => shape('text', { x: left, y: down, 'text-anchor': anchor }, text);
  const clock = (ms) => new Date(ms).toLocaleTimeString('sv');
  const rules = [0, top / 2, top].flatMap((it) => [
    shape('line', { x1: LEFT, x2: WIDTH, y1: y(it), y2: y(it) }),
    label(LEFT - 8, y(it) + 4, 'end', format(it)),
  ]);
  const lines = keys.map((key, number) => {
    const line = points.map((it) => `${x(it.ms)},${y(it[key])}`).join(' ');
    const area = shape('polygon', { points: `${x(points[0].ms)},${y(0)} ${line} ${WIDTH},${y(0)}` });
    return shape('g', { class: `series-${number}` }, area, shape('polyline', { points: line }), shape('circle', { cx: WIDTH, cy: y(last[key]), r: 3 }));
  });
  const times = [label(LEFT, HEIGHT - 3, 'start', clock(last.ms - span)), label(WIDTH, HEIGHT - 3, 'end', clock(last.ms))];
  const frame = { class: 'chart', viewBox: `0 0 ${WIDTH + 4} ${HEIGHT}`, role: 'img', 'aria-label': title };
  const legend = Object.entries(series).map(([name, key], number) => h(`span.series-${number}`, {}, `● ${name} ${format(last[key])}`));
  return card(title, shape('svg', frame, ...rules, ...lines, ...times), legend);
}
