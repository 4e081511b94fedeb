import js from '@eslint/js';
import globals from 'globals';

const PAGES = ['src/console/**'];

export default [
  js.configs.recommended,
  { ignores: PAGES, languageOptions: { globals: globals.nodeBuiltin } },
  { files: PAGES, languageOptions: { globals: globals.browser } },
];
