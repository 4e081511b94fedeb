import contextlib
import shutil
import signal
import socket

import pytest
from runner.broker import HOST, Broker, Pulsar
from runner.cluster import Node, ZooKeeper
from runner.commands import CACHE, require

from support import BINARY, Site, at, eventually, small_ledgers
from test_offload import AT_ONCE, payloads
from test_sql import T, rows

OPENED = ["java.io", "java.nio", "java.util.zip", "jdk.internal.misc", "sun.net", "sun.nio.ch"]
JAVA = ["java", *Pulsar.java_flags, "-Djava.net.preferIPv4Stack=true"]
JAVA += [f"--add-opens=java.base/{it}=ALL-UNNAMED" for it in OPENED]
JAVA += ["--add-opens=java.management/sun.management=ALL-UNNAMED", "-cp", f"{CACHE}/peers/lib/*"]


class JavaBroker(Broker):
    words = ("org.apache.pulsar.PulsarBrokerStarter", "--broker-conf")
    clean_exits = Pulsar.clean_exits

    def __init__(self, folder, settings):
        super().__init__(folder, 1, settings)
        folder.mkdir()

    def _command(self):
        lines = [f"{key}={it}\n" for key, it in self._settings.items()]
        (self._folder / "conf").write_text("".join(lines))
        return [*JAVA, *self.words, "conf"]


class JavaBookie(JavaBroker):
    words = ("org.apache.bookkeeper.server.Main", "--conf")

    def __init__(self, folder, zookeeper):
        settings = {"metadataServiceUri": f"zk+hierarchical://{HOST}:{zookeeper.port}/ledgers"}
        settings |= {"journalDirectories": "journal", "ledgerDirectories": "ledgers"}
        settings |= {"advertisedAddress": HOST, "allowLoopback": "true", "listeningInterface": "lo"}
        settings |= {"diskUsageThreshold": 0.999, "diskUsageWarnThreshold": 0.998}
        super().__init__(folder, settings)
        self.default({"bookiePort": self.port})

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


@pytest.mark.slow
def test_offloaded_history_outlasts_a_takeover(tmp_path, stack, s3, monkeypatch):
    def run(server):
        stack.callback(lambda: print(server.log.read_text()[-5000:]))
        stack.callback(server.kill)
        server.start()
        return server

    # With this hosts file, no JVM can reach a provider by name.
    (tmp_path / "hosts").write_text(f"{HOST} localhost {socket.gethostname()}\n")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-Djdk.net.hosts.file={tmp_path / 'hosts'}")
    monkeypatch.setenv("ACCESS_KEY_ID", s3.keys[0])
    monkeypatch.setenv("ACCESS_KEY_SECRET", s3.keys[1])
    # Maven's jar is a whole NAR, with the descriptor and the bundled dependencies.
    [nar] = CACHE.glob("offloader/tiered-storage-jcloud-*.jar")
    shutil.copy(nar, tmp_path / "jcloud.nar")

    zookeeper = run(ZooKeeper(tmp_path / "zookeeper"))
    store = f"zk:{HOST}:{zookeeper.port}"
    shared = {"clusterName": "east", "metadataStoreUrl": store, **small_ledgers(10), **AT_ONCE}
    shared |= {"bindAddress": HOST, "advertisedAddress": HOST, "retentionCheckIntervalInSeconds": 1}
    for it in ("EnsembleSize", "WriteQuorum", "AckQuorum"):
        shared[f"managedLedgerDefault{it}"] = 1
    # Pulsar's driver `aws-s3` would ignore the endpoint, and call Amazon.
    shared |= {"managedLedgerOffloadDriver": "S3", "managedLedgerOffloadBucket": "cold"}
    shared["managedLedgerOffloadServiceEndpoint"] = s3.url
    own = {"offloadersDirectory": tmp_path, "narExtractionDirectory": tmp_path / "nar"}
    own["loadBalancerOverrideBrokerNicSpeedGbps"] = 1
    broker = JavaBroker(tmp_path / "pulsar", shared | own)
    setup = [*JAVA, "org.apache.pulsar.PulsarClusterMetadataSetup", "--cluster", "east"]
    setup += ["--metadata-store", store, "--configuration-metadata-store", store]
    require([*setup, "--web-service-url", broker.web_url], tmp_path)
    run(JavaBookie(tmp_path / "bookie", zookeeper))

    def metadata(*words):
        return [BINARY, "metadata", *words, f"--set=metadataStoreUrl={store}"]

    def on_bookies(ledgers):
        (tmp_path / "export").unlink(missing_ok=True)
        require(metadata("export", "export"), tmp_path)
        nodes = (tmp_path / "export").read_text()
        return [it for it in ledgers if f'/00/0000/L{it:04}"' in nodes]

    sent = payloads(35, 1000)
    with contextlib.ExitStack() as clients:
        site = Site(run(broker), clients)
        producer = site.producer("t")
        for payload in sent:
            producer.send(payload)
        ledgers = [it["ledgerId"] for it in site.ledgers("t")]
    eventually(lambda: on_bookies(ledgers) == ledgers[3:], "Pulsar to delete the bookies' copies")
    assert len(ledgers) == 4 and len(s3.names()) == 3 * 2
    broker.stop(signal.SIGTERM)
    require(metadata("takeover", "--dry-run", "--set=clusterName=east"), tmp_path)

    keys = {key: it for key, it in s3.settings.items() if "Credential" in key}
    node = Node(BINARY, tmp_path / "geminga", ["broker", "--no-bookie"], shared | keys)
    site = Site(run(node), stack)
    assert site.read_all("t") == sent
    assert rows(site, f"SELECT count(*), sum(__sequence_id__) FROM {T}.t") == [[35, sum(range(35))]]
    site.call("DELETE", at("t"))
    eventually(lambda: not s3.names(), "objects to go")
