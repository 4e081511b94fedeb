import base64
import json
import os
import pty
import signal
import struct
import subprocess
import time
from pathlib import Path

import duckdb
import pulsar
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from pulsar import schema as s

from support import BINARY, KEEP_ALL, NS, at, eventually, small_ledgers

T = '"public/default"'
IDS = f"(SELECT __sequence_id__ n FROM {T}.t)"
ENDLESS = """WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n + 1 FROM r)
             SELECT count(*) FROM r"""


class Order(s.Record):
    item = s.String()
    count = s.Integer()


def later_order():
    class Order(s.Record):
        item = s.String()
        count = s.Integer()
        note = s.String(default=None, required_default=True)

    return Order


def events(site, query, **options):
    status, text = site.http("POST", "geminga/v1/sql", {"query": query, **options})
    if status != 200:
        return [{"error": json.loads(text)["reason"], "status": status}]
    return [json.loads(line) for line in text.splitlines()]


def rows(site, query):
    found = events(site, query)
    assert "done" in found[-1], found[-1]
    return [row for event in found for row in event.get("rows", [])]


def command(site, *words, **options):
    line = [BINARY, "sql", "--url", site.web, *words]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("kind", [s.AvroSchema, s.JsonSchema])
def test_columns_come_from_every_version_of_a_schema(start, kind):
    site, later = start(KEEP_ALL), later_order()
    site.send("t", [Order(item="pen", count=2)], schema=kind(Order))
    site.send("t", [later(item="ink", count=3, note="blue")], schema=kind(later))
    found = rows(site, f"SELECT item, count, note FROM {T}.t ORDER BY count")
    assert found == [["pen", 2, None], ["ink", 3, "blue"]]
    assert {"item", "__publish_time__"} < {it[0] for it in rows(site, f"DESCRIBE {T}.t")}
    assert any("t" in it and "public/default" in it for it in rows(site, "SHOW TABLES"))
    assert site.get(f"{at('t')}/subscriptions") == []


def test_primitive_and_key_value_schemas(start):
    site = start(KEEP_ALL)

    def publish(topic, message, **kinds):
        site.call("PUT", at(topic))
        body = {key: json.dumps({"type": it, "schema": ""}) for key, it in kinds.items()}
        site.call(
            "POST", f"topics/persistent/public/default/{topic}", body | {"messages": [message]}
        )

    publish("n", {"payload": "41"}, valueSchema="INT64")
    assert rows(site, f"SELECT __value__ + 1 FROM {T}.n") == [[42]]
    publish("kv", {"key": "7", "payload": "1.5"}, keySchema="INT32", valueSchema="DOUBLE")
    assert sorted(rows(site, f"SELECT * FROM {T}.kv")[0][:2]) == [1.5, 7]


def test_protobuf(start):

    file = descriptor_pb2.FileDescriptorProto(name="o.proto", package="shop", syntax="proto3")
    message = file.message_type.add(name="Order")
    message.field.add(name="item", number=1, type=9, label=1)
    message.field.add(name="sizes", number=2, type=5, label=3)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    files = descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
    definition = {
        "fileDescriptorSet": base64.b64encode(files).decode(),
        "rootMessageTypeName": "shop.Order",
        "rootFileDescriptorName": "o.proto",
    }
    site = start(KEEP_ALL)
    body = {"type": "PROTOBUF_NATIVE", "schema": json.dumps(definition), "properties": {}}
    site.call("POST", "admin/v2/schemas/public/default/t/schema", body)
    site.send("t", [order(item="pen", sizes=[1, 2]).SerializeToString()])
    assert rows(site, f"SELECT item, sizes FROM {T}.t") == [["pen", [1, 2]]]


@pytest.mark.parametrize("cluster", [False, True])
def test_joins_and_aggregates_over_partitions_and_batches(start, cluster):
    site = start(KEEP_ALL, cluster=cluster)
    site.call("PUT", f"{at('orders')}/partitions", 6)
    orders = [Order(item=["pen", "ink"][n % 2], count=n) for n in range(200)]
    packed = {"batching_enabled": True, "compression_type": pulsar.CompressionType.ZSTD}
    site.send("orders", orders, schema=s.AvroSchema(Order), batching_max_messages=7, **packed)
    prices = site.producer("prices", schema=s.StringSchema())
    prices.send("2", partition_key="pen")
    prices.send("5", partition_key="ink")
    query = f"""SELECT item, sum(count * CAST(p.__value__ AS INT)) FROM {T}.orders o
                JOIN {T}.prices p ON o.item = p.__key__ GROUP BY item ORDER BY item"""
    assert rows(site, query) == [["ink", 50_000], ["pen", 19_800]]
    done = events(site, f"SELECT count(*) FROM {T}.orders WHERE __partition__ = 1")[-1]["done"]
    assert 0 < done["messages"] < 100


def test_filters_and_limits_skip_hot_and_cold_data(start, s3):
    cold = {"managedLedgerOffloadThresholdInBytes": 0, "managedLedgerOffloadDeletionLagMs": 0}
    site = start(small_ledgers(1000) | s3.settings | cold)
    site.send("t", (struct.pack(">I", it) * 1000 for it in range(10_500)))
    site.await_cold("t")
    times = [it[0] for it in rows(site, f"SELECT __publish_time__ FROM {T}.t")]
    assert len(times) == 10_500
    for first in (4200, 10_300):
        low, high = times[first], times[first + 50]
        span = f"__publish_time__ BETWEEN '{low}' AND '{high}'"
        *_, counted, end = events(site, f"SELECT count(*) FROM {T}.t WHERE {span}")
        moment = lambda it: it.rstrip("Z").ljust(23, "0").replace("0000", ".000", len(it) == 20)  # noqa: E731
        inside = sum(moment(low) <= moment(it) <= moment(high) for it in times)
        assert counted["rows"] == [[inside]]
        assert end["done"]["bytesRead"] < end["done"]["bytesStored"] * (inside / 10_500 + 0.06)
    done = events(site, f"SELECT __message_id__ FROM {T}.t LIMIT 3")[-1]["done"]
    assert done["rows"] == 3 and done["bytesRead"] < done["bytesStored"] / 8


def test_an_undecodable_message_is_reported_by_its_id(start):
    site = start(KEEP_ALL)
    site.send("t", [Order(item="pen", count=2)], schema=s.JsonSchema(Order))
    bad = site.producer("t").send(b"{oops")
    name = f"({bad.ledger_id()},{bad.entry_id()},0)"
    assert name in events(site, f"SELECT item FROM {T}.t")[-1]["error"]
    done = events(site, f"SELECT item FROM {T}.t", skipUndecodable=True)[-1]["done"]
    assert (done["rows"], done["skipped"]) == (1, 1) and name in done["warnings"][0]


def test_each_topic_needs_the_right_to_consume(start, token):
    site = start(KEEP_ALL, secure=True)
    for topic in ("mine", "theirs"):
        site.send(topic, [b"x"])
    site.call("POST", f"{at('mine')}/permissions/reader", ["consume"])
    site.call("POST", f"{NS}/permissions/reader", ["produce"])
    reader = site.acting_as(token("reader"))
    assert rows(reader, f"SELECT count(*) FROM {T}.mine") == [[1]]
    assert events(reader, f"SELECT * FROM {T}.mine, {T}.theirs")[-1]["status"] == 403
    assert events(reader, "SELECT 1")[-1]["status"] == 403
    assert not any("theirs" in it for it in rows(reader, "SHOW TABLES"))
    assert events(site.acting_as(None), "SELECT 1")[-1]["status"] == 401


def test_no_file_can_be_read_or_written(start, tmp_path):
    site, there, new = start(), tmp_path / "there.csv", tmp_path / "new.csv"
    there.write_text("a\n1\n")
    for query in (
        f"SELECT * FROM '{there}'",
        f"CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{there}'",
        f"COPY (SELECT 1) TO '{new}'",
        f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{new}'",
        "SET datafusion.execution.batch_size = 1",
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
    ):
        assert "error" in events(site, query)[-1], query[:50]
    assert not new.exists() and rows(site, "SELECT 1") == [[1]]
    assert rows(site, "SELECT 1" + "+1" * 999) == [[1000]]
    assert rows(site, "SELECT 1" + "::INT" * 499) == [[1]]
    assert len(rows(site, "SELECT 1" + " UNION ALL SELECT 1" * 333)) == 334


def workers(site):
    lists = Path(f"/proc/{site.process.pid}/task").glob("*/children")
    return [int(pid) for it in lists for pid in it.read_text().split()]


def test_time_is_limited_even_within_one_call(start):
    site = start({"sqlQueryTimeoutSeconds": 2})
    slow = "SELECT levenshtein(repeat('a', 1000000), repeat('b', 1000000))"
    for query in (ENDLESS, slow):
        assert "sqlQueryTimeoutSeconds" in events(site, query)[-1]["error"]
        assert not workers(site)


def test_memory_is_limited_whatever_takes_it(start):
    site = start(KEEP_ALL | {"sqlMaxMemoryMB": 300})
    site.send("t", (b"%d" % it for it in range(2000)), batching_enabled=True)
    for query in (
        f"SELECT repeat('x', 2000) || a.n || b.n FROM {IDS} a, {IDS} b ORDER BY 1",
        "SELECT length(repeat(repeat('x', 100000), 10000))",
        "SELECT length(replace(repeat('x', 10000), 'x', repeat('y', 100000)))",
    ):
        assert "sqlMaxMemoryMB" in events(site, query)[-1]["error"], query
    wide = "SELECT repeat(chr(1), 6000000) a"
    assert "a row has up to" in events(site, wide)[-1]["error"]
    assert site.peak_megabytes() < 200


@pytest.mark.parametrize("threads", [1, 4])
def test_many_groups_and_large_messages_fit_in_little_memory(start, threads):
    site = start(KEEP_ALL | {"sqlMaxMemoryMB": 200, "sqlThreads": threads})
    site.send("t", (b"%d" % it for it in range(50_000)), batching_enabled=True)
    assert len(rows(site, f"SELECT __value__, count(*) FROM {T}.t GROUP BY 1 ORDER BY 1")) == 50_000
    site.send("large", [bytes(4_000_000)] * 80)
    large = f"FROM {T}.large WHERE __sequence_id__ >= 0"
    assert rows(site, f"SELECT sum(length(__value__)) {large}") == [[320_000_000]]
    assert events(site, f"SELECT length(__value__) {large} LIMIT 1")[-1]["done"]["messages"] < 10


def test_many_scans_take_little_of_the_brokers_memory(start):
    site = start(KEEP_ALL | {"sqlThreads": 1, "sqlMaxMemoryMB": 2000})
    site.send("t", [bytes(4_000_000)])
    before, scans = site.peak_megabytes(), " UNION ALL ".join([f"SELECT __key__ FROM {T}.t"] * 100)
    assert rows(site, f"SELECT count(*) FROM ({scans})") == [[100]]
    assert site.peak_megabytes() - before < 150


def test_a_worker_and_its_broker_survive_or_follow_each_other(start, stack):
    site = start()
    line = [BINARY, "sql", "--url", site.web, "-e", ENDLESS]
    caller = stack.enter_context(subprocess.Popen(line, stderr=subprocess.PIPE, text=True))
    os.kill(eventually(lambda: workers(site))[0], signal.SIGKILL)
    assert "SIGKILL" in caller.communicate()[1]
    stack.enter_context(subprocess.Popen(line))
    status = Path(f"/proc/{eventually(lambda: workers(site))[0]}/cmdline")
    site.crash()
    eventually(lambda: not is_running(status))


def is_running(cmdline):
    try:
        return bool(cmdline.read_bytes())
    except OSError:
        return False


def test_a_long_query_shows_progress_on_a_terminal(start, stack):
    site, (screen, terminal) = start(KEEP_ALL), pty.openpty()
    stack.callback(os.close, screen)
    site.send("t", [b"x"] * 300, batching_enabled=True)
    query = f"SELECT max(a.n * value) FROM {IDS} a, generate_series(1, 1000000000000)"
    line = [BINARY, "sql", "--url", site.web, "-e", query]
    stack.callback(stack.enter_context(subprocess.Popen(line, stderr=terminal)).kill)
    os.close(terminal)
    shown = b""
    while b"read 300 messages" not in shown:
        shown += os.read(screen, 1000)


def test_a_query_stops_when_its_caller_leaves(start):
    site = start(KEEP_ALL | {"sqlMaxConcurrentQueries": 1})
    while True:
        with subprocess.Popen([BINARY, "sql", "--url", site.web, "-e", ENDLESS]) as caller:
            is_busy = lambda: events(site, "SELECT 1")[-1].get("status") == 429  # noqa: E731
            eventually(lambda: time.sleep(0.2) or caller.poll() is not None or is_busy())  # noqa: B023
            # The probe may have taken the one place from it.
            if caller.poll() is None:
                caller.kill()
                break
    eventually(lambda: not is_busy())


def test_the_command_prints_and_exports(start, tmp_path):
    site, query = start(KEEP_ALL), f"SELECT item, count FROM {T}.t ORDER BY count"
    sent = [Order(item='a,"b"', count=1), Order(item="\x1b[2J", count=2)]
    site.send("t", sent, schema=s.AvroSchema(Order))
    assert command(site, "-e", query, "-f", "csv").stdout.splitlines()[1] == '"a,""b""",1'
    assert '"count":2' in command(site, "-e", query, "-f", "json").stdout.replace(" ", "")
    table = command(site, input=f"SELECT 40\n+ 2;\n{query};\n").stdout
    assert "42" in table and 'a,"b"' in table and "\x1b" not in table
    failed = command(site, "-e", f"SELECT * FROM {T}.missing")
    assert failed.returncode == 1 and "missing" in failed.stderr
    assert command(site, "-e", query, "--parquet", tmp_path / "o.parquet").returncode == 0
    read = duckdb.read_parquet(str(tmp_path / "o.parquet")).fetchall()
    assert read == [(it.item, it.count) for it in sent]


def test_it_can_be_turned_off(start):
    assert "sqlEnabled" in events(start({"sqlEnabled": "false"}), "SELECT 1")[-1]["error"]
