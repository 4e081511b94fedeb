import contextlib
import io
import json
import os
import signal
import sys
import zipfile
from pathlib import Path

import pytest
from pulsar import schema as s
from runner.commands import CACHE, ROOT

from support import HERE, KEEP_ALL, NS, at, eventually, form, receive

ALL = "admin/v3/functions/public/default"
F = f"{ALL}/f"
ON = KEEP_ALL | {
    "functionsWorkerEnabled": "true",
    "functionsPythonCommand": sys.executable,
    "functionsJavaClassPath": f"{CACHE}/peers/lib/*",
}
JAR, SHOUT = CACHE / "functions/all.jar", HERE / "functions/shout.py"
SHOUTS = {"PYTHON": (SHOUT, "shout.Shout"), "JAVA": (JAR, "Shout")}
ROUTES = {
    "PYTHON": (ROOT / "examples/log-pipeline/route.py", "route.Route"),
    "JAVA": (JAR, "Route"),
    "GO": (CACHE / "functions/route", None),
}
TEXT = {"schema": s.StringSchema()}


def upload(site, file, name, runtime="PYTHON", method="POST", **config):
    config = {"className": name, "runtime": runtime, "inputs": ["in"], **config}
    data = (file.name, file.read_bytes()) if isinstance(file, Path) else file
    return site.http(method, F, *form(functionConfig=json.dumps(config), data=data))


def deploy(site, *code, source="in", **config):
    status, reason = upload(site, *code, **config)
    assert status < 300, reason
    wanted = config.get("parallelism", 1)
    eventually(lambda: len(consumers(site, source)) == wanted, "the instances to subscribe")


def consumers(site, topic="in"):
    status, text = site.http("GET", f"{at(topic)}/stats")
    found = json.loads(text)["subscriptions"].values() if status == 200 else []
    return [it for subscription in found for it in subscription["consumers"]]


def status_of(site):
    return site.get(f"{F}/0/status")


def processes(folder):
    """Those that run in the test's folder, apart from the brokers."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            place = (process / "cwd").readlink()
        except OSError:
            continue
        if place.is_relative_to(folder) and "functions" in place.relative_to(folder).parts:
            found.append(int(process.name))
    return found


@pytest.mark.parametrize("runtime", SHOUTS)
def test_a_function_from_deployment_to_deletion(start, runtime, tmp_path):
    site, code = start(ON), (*SHOUTS[runtime], runtime)
    retries = {"maxMessageRetries": 1, "deadLetterTopic": "dead"}
    deploy(site, *code, output="out", logTopic="log", userConfig={"mark": "!"}, **retries)
    assert site.get(ALL) == ["f"] and upload(site, *code)[0] == 400
    site.send("in", ["a", "poison", "b"], **TEXT)
    eventually(lambda: site.read_all("dead") == [b"poison"])
    eventually(lambda: site.read_all("out") == [b"A!1", b"B!2"])
    eventually(lambda: any(b"heard a" in it for it in site.read_all("log")))
    eventually(lambda: status_of(site)["numUserExceptions"] == 2)
    assert "cannot swallow" in status_of(site)["latestUserExceptions"][0]["exceptionString"]
    assert site.get(f"{F}/stats")["processedSuccessfullyTotal"] == 2
    assert site.get(f"{F}/state/seen")["numberValue"] == 2

    site.call("POST", f"{F}/stop")
    eventually(lambda: not processes(tmp_path))
    site.crash()
    assert site.get(f"{F}/status")["numRunning"] == 0
    assert upload(site, *code, "PUT", userConfig={"mark": "?"})[0] < 300
    site.call("POST", f"{F}/start")
    eventually(lambda: consumers(site))
    assert site.http("POST", f"{F}/trigger", *form(data="c")) == (200, "C?3")
    site.call("DELETE", F)
    eventually(lambda: not processes(tmp_path))
    assert site.get(ALL) == [] and site.http("GET", F)[0] == 404


@pytest.mark.parametrize("runtime", ROUTES)
def test_the_log_pipeline_loses_nothing_to_kills(start, runtime, tmp_path):
    site, wanted = start(ON), {"web": set(), "db": set()}
    deploy(site, *ROUTES[runtime], runtime)
    for round_ in range(3):
        lines = []
        for number in range(600):
            service, level = ["web", "db"][number % 2], ["debug", "info", "error"][number % 3]
            lines.append(json.dumps({"service": service, "level": level, "n": [round_, number]}))
            wanted[service] |= {lines[-1].encode()} if level != "debug" else set()
        site.send("in", lines, batching_enabled=True, **TEXT)
        doomed = eventually(lambda: processes(tmp_path))
        if round_ == 0:
            for pid in doomed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        elif round_ == 1:
            site.crash()
            eventually(lambda: not set(doomed) & set(processes(tmp_path)))  # noqa: B023
    stats = lambda: site.get(f"{at('in')}/stats")["subscriptions"]["public/default/f"]  # noqa: E731
    eventually(lambda: stats()["msgBacklog"] == 0)
    assert {it: set(site.read_all(f"logs-{it}")) for it in wanted} == wanted


def test_too_large_a_state_is_an_exception_and_any_output_can_be_triggered(start):
    site = start(ON)
    deploy(site, SHOUT, "shout.Hoard", output="non-persistent://public/default/out")
    assert site.http("POST", f"{F}/trigger", *form(data="x")) == (200, "")
    [failure] = eventually(lambda: status_of(site)["latestUserExceptions"])[:1]
    assert "too large" in failure["exceptionString"]


def test_effectively_once_stores_each_result_once(start):
    site = start(ON | {"brokerDeduplicationEnabled": "true"})
    guarantee = {"processingGuarantees": "EFFECTIVELY_ONCE"}
    deploy(site, HERE / "functions/plain.py", "plain", output="out", **guarantee)
    site.send("in", [b"m%d" % it for it in range(50)], batching_enabled=True)
    wanted = [b"m%d!" % it for it in range(51)]
    eventually(lambda: site.read_all("out") == wanted[:50])
    site.call("POST", f"{at('in')}/subscription/public%2Fdefault%2Ff/resetcursor/0")
    site.call("POST", f"{F}/restart")
    site.send("in", [b"m50"])
    eventually(lambda: wanted[-1] in site.read_all("out"))
    assert site.read_all("out") == wanted


@pytest.mark.parametrize("runtime", SHOUTS)
def test_effectively_once_hands_a_partition_to_a_new_instance(start, runtime):
    site, code = start(ON | {"brokerDeduplicationEnabled": "true"}), (*SHOUTS[runtime], runtime)
    site.call("PUT", f"{at('in')}/partitions", 2)
    options = {"processingGuarantees": "EFFECTIVELY_ONCE", "subscriptionPosition": "Earliest"}
    deploy(site, *code, source="in-partition-1", output="out", parallelism=2, **options)
    for count, verb in [(2, "stop"), (4, "start")]:
        site.call("POST", f"{F}/1/{verb}")
        eventually(lambda: len(consumers(site, "in-partition-1")) == count // 2)  # noqa: B023
        for partition in "01":
            site.send(f"in-partition-{partition}", ["x"], **TEXT)
        eventually(lambda: len(site.read_all("out")) == count)  # noqa: B023
    assert not site.get(f"{F}/1/status")["latestSystemExceptions"]


def test_each_key_stays_with_one_instance(start):
    site = start(ON)
    deploy(site, SHOUT, "shout.Who", output="out", parallelism=2, retainKeyOrdering=True)
    producer, seen = site.producer("in"), {}
    for number in range(200):
        producer.send(b"k%d %d" % (number % 40, number), partition_key=f"k{number % 40}")
    for message in receive(site.subscribe("out"), 200):
        key, number, pid = message.data().split()
        seen.setdefault(key, []).append((pid, int(number)))
    assert all(it == sorted(it) and len({pid for pid, _ in it}) == 1 for it in seen.values())
    assert len({it[0][0] for it in seen.values()}) == 2


def test_a_pattern_and_a_zip(start):
    site, archive = start(ON), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.write(HERE / "functions/plain.py", "plain/src/plain.py")
    for topic in ("in-a", "in-b"):
        site.call("PUT", at(topic))
    pattern = {"inputs": None, "topicsPattern": "persistent://public/default/in-.*"}
    deploy(site, ("plain.zip", archive.getvalue()), "plain", source="in-b", output="out", **pattern)
    eventually(lambda: consumers(site, "in-a"))
    site.send("in-a", [b"a"])
    site.send("in-b", [b"b"])
    eventually(lambda: sorted(site.read_all("out")) == [b"a!", b"b!"])


def test_java_takes_schemas_from_its_types(start):
    site = start(ON)
    deploy(site, JAR, "Total", "JAVA", output="out")
    site.send("in", [b'{"count": 6, "price": 7}'])
    eventually(lambda: site.read_all("out") == [(42).to_bytes(4, "big")])
    kinds = [
        site.get(f"admin/v2/schemas/public/default/{it}/schema")["type"] for it in ("in", "out")
    ]
    assert kinds == ["JSON", "INT32"]

    class Order(s.Record):
        count = s.Integer(required=True)
        price = s.Integer(required=True)

    site.call("DELETE", F)
    site.producer("avro", schema=s.AvroSchema(Order))
    deploy(site, JAR, "Total", "JAVA", source="avro", inputs=["avro"], output="out")
    site.send("avro", [Order(count=2, price=3)], schema=s.AvroSchema(Order))
    eventually(lambda: site.read_all("out")[-1] == (6).to_bytes(4, "big"))


@pytest.mark.parametrize(
    ("settings", "code", "named"),
    [
        ({}, (SHOUT, "shout.Missing"), "Missing"),
        ({}, (JAR, "Missing", "JAVA"), "Missing"),
        ({"functionsPythonCommand": "no-such-python"}, (SHOUT, "shout.Shout"), "no-such-python"),
    ],
)
def test_what_is_missing_is_named(start, settings, code, named):
    site = start(ON | settings)
    status, reason = upload(site, *code)
    if status < 300:
        eventually(lambda: status_of(site)["numRestarts"] > 0)
        reason = json.dumps(status_of(site))
    assert named in reason


def test_uploads_are_bounded_and_stay_in_their_folder(start, tmp_path):
    site, archive = start(ON | {"functionsMaxPackageSizeMB": 1}), io.BytesIO()
    assert upload(site, ("big.py", b"#" * (1 << 20)), "big")[0] == 413
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("../../../../escaped.py", "")
        files.writestr("plain.py", "def process(text): return text")
    deploy(site, ("../../../../escaped.zip", archive.getvalue()), "plain")
    assert all("functions" in it.relative_to(tmp_path).parts for it in tmp_path.rglob("escaped.*"))
    assert not list(tmp_path.parent.glob("escaped.*"))


def test_functions_are_off_until_turned_on_and_connectors_are_refused(start):
    site = start()
    status, reason = upload(site, SHOUT, "shout.Shout")
    assert status == 501 and "functionsWorkerEnabled" in reason
    assert site.http("GET", "admin/v3/sinks/public/default")[0] == 501


def test_a_function_reaches_its_own_topics_only(start, token):
    site = start(ON, secure=True)
    user = site.acting_as(token("user"))
    site.call("POST", f"{NS}/permissions/user", ["produce", "consume"])
    assert upload(user, SHOUT, "shout.Trespass")[0] == 403
    site.call("POST", f"{NS}/permissions/user", ["functions", "produce", "consume"])
    site.call("PUT", "admin/v2/namespaces/public/other")
    assert upload(user, SHOUT, "shout.Trespass", inputs=["public/other/t"])[0] == 403
    deploy(user, SHOUT, "shout.Trespass", output="out", maxMessageRetries=0, deadLetterTopic="dead")
    site.send("in", [b"private", b"out"])
    eventually(lambda: site.read_all("dead") == [b"private"])
    eventually(lambda: b"hello" in site.read_all("out"))
    assert site.read_all("private") == []


def test_an_instance_moves_when_its_node_dies(start):
    site = start(ON, cluster=True)
    deploy(site, SHOUT, "shout.Shout", output="out")
    site.send("in", [b"a"])
    eventually(lambda: site.read_all("out") == [b"A1"])
    host = status_of(site)["workerId"]
    [doomed] = [it for it in site.process.members if it.id == host]
    assert len(site.get("admin/v2/worker/cluster")) == 3
    doomed.stop(signal.SIGKILL)
    survivor = site.on(next(it for it in site.process.members if it is not doomed))
    survivor.send("in", [b"b"])
    eventually(lambda: any(it[:1] == b"B" and int(it[1:]) > 1 for it in survivor.read_all("out")))
    assert status_of(survivor)["workerId"] != host
