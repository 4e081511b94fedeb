// The parts that pages are made of. Strings only ever become text nodes.

/** An element. `on...` attributes are listeners; null and false are left out. */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split('.');
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith('on')) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? '' : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((it) => it != null && it !== false));
  return element;
}

/** Like `fill`, and keeps the keyboard's place and any selected text. */
export function refill(element, ...children) {
  if (!getSelection().isCollapsed && element.contains(getSelection().anchorNode)) return;
  const stops = () => [...element.querySelectorAll('a, button')];
  const place = stops().indexOf(document.activeElement);
  const label = document.activeElement.textContent;
  fill(element, children);
  if (stops()[place]?.textContent === label) stops()[place].focus({ preventScroll: true });
}

export const href = (parts, query) =>
  `#/${parts.map(encodeURIComponent).join('/')}${query ? `?${new URLSearchParams(query)}` : ''}`;
export const link = (text, parts, query) => h('a', { href: href(parts, query) }, text);
export const faint = (text) => h('span.faint', {}, text);
export const actions = (...buttons) => h('span.actions', {}, buttons);
export const heading = (title, ...rest) => h('div.bar', {}, h('h1', {}, title), rest);
export const problem = (error) => h('p.bad', { role: 'alert' }, error.message ?? error);
export const card = (title, body, ...buttons) =>
  h('section.card', {}, h('div.bar', {}, h('h2', {}, title), buttons), body);
export const figures = (all) =>
  h('div.figures', {}, Object.entries(all).map(([name, it]) => h('div.card', {}, h('span', {}, name), h('b', {}, it))));

export function table(columns, rows, empty = 'None') {
  if (!rows.length) return h('p.faint', {}, empty);
  const head = h('tr', {}, columns.map((it) => h('th', { scope: 'col' }, it)));
  return h('table', {}, h('thead', {}, head), h('tbody', {}, rows.map((row) => h('tr', {}, row.map((it) => h('td', {}, it))))));
}

/** Shows the tab that the address names, or the first. */
export async function tabs(page, all) {
  const names = Object.keys(all);
  const current = names.find((it) => it.toLowerCase() === page.query.get('tab')) ?? names[0];
  const tab = (name) =>
    h('a', { href: href(page.parts, { tab: name.toLowerCase() }), 'aria-current': name === current && 'page' }, name);
  return [h('nav', { 'aria-label': 'Tabs' }, names.map(tab)), await Promise.resolve().then(all[current]).catch(problem)];
}

export function notify(text, kind = 'good') {
  const notice = h(`p.${kind}`, {}, text);
  document.querySelector('#notices').append(notice);
  setTimeout(() => notice.remove(), kind === 'good' ? 4000 : 10000);
}

export function button(label, run, kind) {
  const onclick = () => Promise.resolve().then(run).catch((error) => notify(error.message, 'bad'));
  return h(kind ? `button.${kind}` : 'button', { type: 'button', onclick }, label);
}

function control({ type = 'text', options, value, optional }) {
  if (options) return h('select', {}, options.map((it) => h('option', { selected: it === value }, it)));
  if (type === 'textarea') return h('textarea', {}, value);
  if (type === 'checkbox') return h('input', { type, checked: Boolean(value) });
  return h('input', { type, value, required: !optional, autocomplete: 'off' });
}

function valueOf(input) {
  if (input.type === 'checkbox') return input.checked;
  if (input.type === 'number') return input.value === '' ? undefined : Number(input.value);
  return input.type === 'file' ? input.files[0] : input.value;
}

/** Asks for `fields`, and stays open with the reason while `run` fails. */
export function ask({ title, text, fields = {}, verb = 'Save', danger, run }) {
  const inputs = Object.entries(fields).map(([key, field]) => [key, field.label, control(field)]);
  const failure = h('div');
  const submit = h(`button.${danger ? 'danger' : 'primary'}`, {}, verb);
  const cancel = h('button', { type: 'button', autofocus: Boolean(danger) && !inputs.length, onclick: () => dialog.close() }, 'Cancel');
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await run(Object.fromEntries(inputs.map(([key, , input]) => [key, valueOf(input)])));
      dialog.close();
    } catch (error) {
      fill(failure, problem(error));
      submit.disabled = false;
    }
  };
  const labelled = inputs.map(([, label, input]) => h('label', {}, label, input));
  const form = h('form', { onsubmit }, h('h2', {}, title), text && h('p', {}, text), labelled, failure, actions(cancel, submit));
  const dialog = h('dialog', { 'aria-label': title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** A button that asks first, and then shows the page afresh, or goes to `next`. */
export function change(page, label, question) {
  const run = async (values) => {
    await question.run(values);
    notify(`${question.title}: done`);
    if (question.next) location.hash = href(question.next);
    else page.reload();
  };
  return button(label, () => ask({ verb: label, ...question, run }), question.danger && 'danger');
}

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
export const count = (value) => (value ?? 0).toLocaleString('en');
export const brief = (value) => compact.format(Math.round((value ?? 0) * 100) / 100);
export const rate = (value) => `${brief(value)}/s`;
export const time = (ms) => (ms > 0 ? new Date(ms).toLocaleString('sv') : '');

export function bytes(value = 0) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${Number((value / 1024 ** power).toFixed(power && value / 1024 ** power < 100 ? 1 : 0))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}`;
}
