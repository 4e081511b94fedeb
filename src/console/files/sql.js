// Queries. A shared link fills in its query, and does not run it.

import { request } from './api.js';
import { button, bytes, card, count, faint, fill, h, heading, problem, table } from './dom.js';

const MAX_ROWS = 1000;

async function* events(response) {
  let rest = '';
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split('\n');
    rest = lines.pop();
    // A number is shown as it was sent, since JavaScript would round a large one.
    yield* lines.map((line) => JSON.parse(line, line.startsWith('{"rows"') ? (_, value, it) => (typeof value === 'number' && it ? it.source : value) : undefined));
  }
}

const cell = (value) => (value === null ? h('pre.faint', {}, 'NULL') : h('pre', {}, typeof value === 'object' ? JSON.stringify(value) : String(value)));

export function sql(page) {
  const [status, result] = [faint(''), h('div.result')];
  let running;

  async function run() {
    running?.abort();
    const own = (running = new AbortController());
    page.remember('q', editor.value);
    const [started, rows] = [performance.now(), []];
    let [columns, ending] = [[], 'The answer was cut off'];
    fill(status, 'Running…');
    fill(result);
    stop.hidden = false;
    try {
      const options = { body: { query: editor.value }, relay: null, signal: AbortSignal.any([own.signal, page.signal]) };
      for await (const event of events(await request('POST', 'geminga/v1/sql', options))) {
        if (event.error) throw new Error(event.error);
        if (event.columns) columns = event.columns.map((it) => it.name);
        if (event.progress) fill(status, `Running… ${count(event.progress.messages)} messages read`);
        if (event.done) {
          const seconds = ((performance.now() - started) / 1000).toFixed(2);
          ending = [`${count(rows.length)} rows in ${seconds} s`, `read ${bytes(event.done.bytesRead)} of ${bytes(event.done.bytesStored)}`, ...event.done.warnings].join(' · ');
        }
        rows.push(...(event.rows ?? []));
        if (rows.length > MAX_ROWS) {
          ending = `The first ${count(MAX_ROWS)} rows. Use geminga sql for all.`;
          break;
        }
      }
      fill(result, card('Result', table(columns, rows.slice(0, MAX_ROWS).map((it) => it.map(cell)), 'No rows')));
    } catch (error) {
      ending = own.signal.aborted ? 'Stopped' : '';
      if (!own.signal.aborted) fill(result, problem(error));
    }
    own.abort();
    if (running !== own) return;
    fill(status, ending);
    stop.hidden = true;
  }

  const onkeydown = (event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && run();
  const editor = h('textarea', { 'aria-label': 'Query', spellcheck: 'false', onkeydown }, page.query.get('q') ?? 'SHOW TABLES');
  const stop = button('Stop', () => running.abort());
  stop.hidden = true;
  return [heading('SQL'), h('section.card', {}, editor, h('div.bar', {}, status, stop, faint('Ctrl+Enter'), button('Run', run, 'primary'))), result];
}
