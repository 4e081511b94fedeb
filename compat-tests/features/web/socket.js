// Opens the WebSocket that its argument names. Lines in are frames out, and events are lines of JSON.

import { createInterface } from 'node:readline';
import WebSocket from 'ws';

const tell = (event) => console.log(JSON.stringify(event));
const socket = new WebSocket(process.argv[2]);
socket.on('unexpected-response', (_, response) => {
  tell({ refused: response.statusCode });
  process.exit();
});
socket.on('message', (frame) => tell(JSON.parse(frame)));
socket.on('close', (code, reason) => tell({ closed: code, reason: String(reason) }));
socket.on('open', () => {
  tell({ open: true });
  createInterface(process.stdin).on('line', (line) => socket.send(line)).on('close', () => socket.close());
});
