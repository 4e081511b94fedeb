// The frame: addresses, signing in, the theme and the keyboard.

import { request, token } from './api.js';
import { browse } from './browse.js';
import { cluster } from './cluster.js';
import { ask, fill, h, problem, refill } from './dom.js';
import { functions } from './functions.js';
import { overview } from './overview.js';
import { sql } from './sql.js';
import { topic } from './topic.js';

const REFRESH_MS = 2000;
const views = new Map(Object.entries({ '': overview, topics: browse, topic, cluster, functions, sql }));
const main = document.querySelector('main');
let leaving;

/** What a view is given. Its work ends when `signal` says that it has been left. */
class Page {
  constructor(signal) {
    const [place, query] = location.hash.slice(2).split('?');
    this.parts = place.split('/').map(decodeURIComponent);
    this.query = new URLSearchParams(query);
    this.signal = signal;
  }

  reload = show;

  /** Puts a value into the address, so that the link leads back here. */
  remember(key, value) {
    if (value) this.query.set(key, value);
    else this.query.delete(key);
    history.replaceState(null, '', `${location.hash.split('?')[0]}${this.query.size ? `?${this.query}` : ''}`);
  }

  /** An element that `draw` fills again and again. */
  async live(draw) {
    const element = fill(h('div'), await draw().catch(problem));
    const again = async () => {
      if (this.signal.aborted) return;
      if (!document.hidden && !document.querySelector('dialog')) refill(element, await draw().catch(problem));
      setTimeout(again, REFRESH_MS);
    };
    setTimeout(again, REFRESH_MS);
    return element;
  }
}

async function show() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  document.querySelector('#login').textContent = token() ? 'Sign out' : 'Sign in';
  let content;
  try {
    const page = new Page(signal);
    const section = `#/${page.parts[0] === 'topic' ? 'topics' : page.parts[0]}`;
    for (const it of document.querySelectorAll('header nav a')) it.ariaCurrent = it.hash === section ? 'page' : null;
    document.title = [page.parts.at(-1), 'Geminga'].filter(Boolean).join(' · ');
    content = views.has(page.parts[0]) ? await views.get(page.parts[0])(page) : problem('There is no such page');
  } catch (error) {
    content = problem(error);
  }
  if (signal.aborted) return;
  fill(main, content);
  if (!document.querySelector('dialog')) main.focus({ preventScroll: true });
}

function signIn() {
  if (document.querySelector('dialog')) return;
  const run = async ({ secret }) => {
    sessionStorage.setItem('token', secret.trim());
    await request('GET', 'admin/v2/brokers/version').catch((error) => {
      sessionStorage.removeItem('token');
      throw error;
    });
    show();
  };
  const fields = { secret: { label: 'Token', type: 'password' } };
  ask({ title: 'Sign in', text: 'The token is kept in this tab until you close it.', verb: 'Sign in', fields, run });
}

document.querySelector('#login').addEventListener('click', () => {
  if (!token()) return signIn();
  sessionStorage.removeItem('token');
  return show();
});

const root = document.documentElement.dataset;
root.theme = localStorage.getItem('theme') ?? '';
document.querySelector('#theme').addEventListener('click', () => {
  const isDark = root.theme ? root.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  localStorage.setItem('theme', (root.theme = isDark ? 'light' : 'dark'));
});

addEventListener('keydown', (event) => {
  if (event.target.closest('input, textarea, select, dialog') || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = event.key === '/' && main.querySelector('[type=search], textarea');
  if (search) {
    event.preventDefault();
    search.focus();
  }
  document.querySelectorAll('header nav a')[Number(event.key) - 1]?.click();
});
addEventListener('unauthenticated', signIn);
addEventListener('hashchange', show);
show();
