"""The image's files as plain processes, the compose files, and the examples."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from runner.broker import HOST, free_ports
from runner.commands import CACHE, ROOT
from runner.relay import SOURCE, relay

import test_functions
from support import BINARY, Site, receive

TESTCONTAINERS = "bin/apply-config-from-env.py conf/standalone.conf && exec bin/pulsar standalone"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture
def home(tmp_path):
    subprocess.check_call([ROOT / "docker/lay-out", BINARY, tmp_path / "pulsar"])
    yield tmp_path / "pulsar"
    (tmp_path / "pulsar/bin/geminga").unlink()


def test_the_launcher_takes_pulsars_flags_variables_and_a_remapped_port(home, serve, stack):
    port, web = free_ports(2)
    env = os.environ | {"clusterName": "from-a-variable", "webServicePort": str(web)}
    env |= {"PULSAR_PREFIX_brokerServicePort": str(port), "PULSAR_PREFIX_bindAddress": HOST}
    env |= {"PULSAR_MEM": "-Xmx1g"}
    flags = "--no-functions-worker -nss --advertised-address=localhost --num-bookies 2"
    first = f"cd {home} && bin/apply-config-from-env.py conf/pulsar_env.sh"
    command = ["bash", "-c", f"{first} && {TESTCONTAINERS} {flags} >printed"]
    server = serve(command, web, env)
    mapped = stack.enter_context(relay(port))
    urls = {"web_url": f"http://{HOST}:{web}", "service_url": f"pulsar://{HOST}:{mapped}"}
    site = Site(SimpleNamespace(**urls), stack)
    assert site.get("admin/v2/clusters") == ["from-a-variable"]
    assert run(home / "bin/pulsar-admin", "brokers", "healthcheck", env=env).stdout == "ok"
    site.call("PUT", "admin/v2/persistent/public/default/t/subscription/test", "earliest")
    site.send("t", [b"kept"])

    assert run(home / "bin/healthy", env=env).returncode == 0
    assert "messaging service is ready" in (home / "printed").read_text()
    server.stop()
    assert run(home / "bin/healthy", env=env).returncode
    assert run(home / "bin/pulsar-admin", "brokers", "healthcheck", env=env).returncode
    server.start()
    assert receive(site.subscribe("t"), 1)[0].data() == b"kept"
    stats = site.get("admin/v2/persistent/public/default/t/stats")
    assert SOURCE in stats["subscriptions"]["test"]["consumers"][0]["address"]
    assert (home / "conf/standalone.conf").read_text().count("from-a-variable") == 1
    assert (home / "data/geminga/bookies/1").is_dir()


def test_the_launcher_names_what_it_refuses(home):
    for words in (["zookeeper"], ["standalone", "--no-broker"], ["standalone", "--config"]):
        refused = run(home / "bin/pulsar", *words)
        assert refused.returncode == 1 and words[-1] in refused.stderr
    (home / "data/standalone").mkdir()
    assert "Pulsar's own folders" in run(home / "bin/pulsar", "standalone").stderr
    assert run(home / "bin/pulsar", "version").stdout.startswith("geminga ")


@pytest.mark.parametrize("file", ["compose.yaml", "cluster/compose.yaml"])
def test_a_compose_file_is_valid_and_so_are_its_settings(home, file):
    compose = CACHE / "servers/bin/docker-compose"
    shown = run(compose, "-f", ROOT / "docker" / file, "config", "--format", "json")
    assert shown.returncode == 0, shown.stderr
    for service in json.loads(shown.stdout)["services"].values():
        mounted = [it["source"] for it in service.get("volumes", []) if it["type"] == "bind"]
        assert all(map(os.path.isfile, mounted))
        if service["image"] == "geminga":
            conf = home / "conf" / ("broker.conf" if "cluster" in file else "standalone.conf")
            checked = run(BINARY, "config", "--config", conf, env=service.get("environment", {}))
            assert (checked.returncode, checked.stderr) == (0, "")


def test_completions():
    script = run(BINARY, "completions", "bash").stdout
    ask = "COMP_WORDS=(geminga sta); COMP_CWORD=1; _geminga geminga sta geminga; echo $COMPREPLY"
    assert run("bash", input=f"{script}\n{ask}").stdout == "standalone\n"


def test_the_examples_run(start):
    site, examples = start(test_functions.ON), ROOT / "examples"
    printed = run(sys.executable, examples / "fan_out.py", site.process.service_url).stdout
    assert printed.count("Your order has shipped") == 3
    printed = run(sys.executable, examples / "job_queue.py", site.process.service_url).stdout
    assert "jobs-failed: broken.png" in printed and printed.count("jobs-done: resized") == 2
    printed = run(examples / "log-pipeline/run", site.web).stdout
    [routed] = json.loads(printed)["messages"]
    assert json.loads(routed["value"]) == {"service": "web", "level": "error"}
