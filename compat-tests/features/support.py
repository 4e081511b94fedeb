"""A broker of the test's own, and ways to talk to it."""

import base64
import json
import os
import queue
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pulsar
from runner.commands import ROOT

HERE = Path(__file__).parent
BINARY = Path(os.environ.get("GEMINGA_BINARY", ROOT / "target/debug/geminga")).resolve()
PATIENCE = int(os.environ.get("GEMINGA_TEST_PATIENCE", 120))
NS = "admin/v2/namespaces/public/default"
KEEP_ALL = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
_WEB = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def small_ledgers(entries):
    return {
        **KEEP_ALL,
        "managedLedgerMaxEntriesPerLedger": entries,
        "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    }


def eventually(probe, what="a condition"):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def at(topic):
    return f"admin/v2/persistent/public/default/{topic}"


class Site:
    """Calls go to `process`, which is one of the runner's brokers."""

    def __init__(self, process, stack, token=None):
        self.process, self.token, self._stack = process, token, stack
        self.web = process.web_url
        self._client = None

    def on(self, node):
        return Site(node, self._stack, self.token)

    def acting_as(self, token):
        return Site(self.process, self._stack, token)

    def http(self, method, path, body=None, headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = f"{self.web}/{path}"
        while True:
            request = urllib.request.Request(url, data, headers, method=method)
            try:
                with _WEB.open(request, timeout=PATIENCE) as response:
                    return response.status, response.read().decode()
            except urllib.error.HTTPError as error:
                if error.code != 307:
                    return error.code, error.read().decode()
                url = error.headers["Location"]

    def call(self, method, path, body=None):
        status, text = self.http(method, path, body)
        assert status < 300, f"{method} {path}: {status} {text}"
        return json.loads(text or "null")

    def get(self, path):
        return self.call("GET", path)

    def crash(self):
        self.process.stop(signal.SIGKILL)
        self.process.start()

    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000

    @property
    def client(self):
        if self._client is None:
            self._client = pulsar.Client(
                self.process.service_url,
                authentication=self.token and pulsar.AuthenticationToken(self.token),
                logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
                operation_timeout_seconds=PATIENCE,
            )
            self._stack.callback(self._client.close)
        return self._client

    def producer(self, topic, **options):
        options = {"send_timeout_millis": 0, "block_if_queue_full": True, **options}
        return self.client.create_producer(topic, **options)

    def send(self, topic, values, **options):
        producer, results = self.producer(topic, **options), queue.Queue()
        values = list(values)
        for value in values:
            producer.send_async(value, lambda *result: results.put(result))
        producer.flush()
        outcomes = [results.get(timeout=PATIENCE) for _ in values]
        assert {it[0] for it in outcomes} == {pulsar.Result.Ok}
        producer.close()

    def subscribe(self, topic, name="test", **options):
        start = pulsar.InitialPosition.Earliest
        return self.client.subscribe(topic, name, initial_position=start, **options)

    def read_all(self, topic, **options):
        reader = self.client.create_reader(topic, pulsar.MessageId.earliest, **options)
        found = []
        while reader.has_message_available():
            found.append(reader.read_next(PATIENCE * 1000).value())
        reader.close()
        return found

    def ledgers(self, topic):
        return self.get(f"{at(topic)}/internalStats")["ledgers"]

    def await_cold(self, topic):
        """Until all ledgers that hold entries, but for the last, have left the bookies."""
        closed = lambda: [it for it in self.ledgers(topic)[:-1] if it["entries"]]  # noqa: E731
        assert closed()
        eventually(lambda: all(it.get("bookkeeperDeleted") for it in closed()), "offloading")

    def socket(self, path):
        return Socket(f"{self.web.replace('http', 'ws')}/ws/v2/{path}", self._stack)


def receive(consumer, count):
    return [consumer.receive(PATIENCE * 1000) for _ in range(count)]


class Socket:
    """A WebSocket that Node holds."""

    def __init__(self, url, stack):
        command = ["node", HERE / "web/socket.js", url]
        pipe = subprocess.PIPE
        self._node = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
        stack.callback(self._node.kill)
        self._events = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.refusal = self.next().get("refused")

    def _listen(self):
        for line in self._node.stdout:
            self._events.put(json.loads(line))

    def next(self):
        return self._events.get(timeout=PATIENCE)

    def send(self, frame):
        text = frame if isinstance(frame, str) else json.dumps(frame)
        self._node.stdin.write(text.encode() + b"\n")
        self._node.stdin.flush()

    def publish(self, text, **fields):
        self.send({"payload": base64.b64encode(text.encode()).decode(), **fields})
        return self.next()

    def is_drained(self):
        """Whether the answer to a question comes before any further message."""
        self.send({"type": "isEndOfTopic"})
        return "endOfTopic" in self.next()


def text_of(frame):
    return base64.b64decode(frame["payload"]).decode()


def form(**parts):
    """A multipart body and its headers. A pair is a file's name and content."""
    body = b""
    for name, value in parts.items():
        file, content = value if isinstance(value, tuple) else (None, value.encode())
        named = f'name="{name}"' + (f'; filename="{file}"' if file else "")
        body += f"--edge-of-part\r\nContent-Disposition: form-data; {named}\r\n\r\n".encode()
        body += content + b"\r\n"
    kind = "multipart/form-data; boundary=edge-of-part"
    return body + b"--edge-of-part--\r\n", {"Content-Type": kind}
