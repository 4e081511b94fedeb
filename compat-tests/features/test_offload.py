import base64
import os
import random
import signal
import subprocess

import pulsar
import pytest
from azure.storage.blob import BlobServiceClient
from minio.commonconfig import CopySource
from runner.broker import HOST, free_ports
from runner.commands import CACHE

from support import HERE, NS, at, eventually, receive, small_ledgers

AT_ONCE = {
    "managedLedgerOffloadAutoTriggerSizeThresholdBytes": 0,
    "managedLedgerOffloadDeletionLagMs": 0,
}
OBJECTS_PER_LEDGER = 3


def payloads(count, size=100):
    return [b"%06d" % number + random.Random(number).randbytes(size) for number in range(count)]


def folder(tmp_path):
    uri = (tmp_path / "cold").as_uri()
    return {"managedLedgerOffloadDriver": "filesystem", "fileSystemURI": uri}


def files(tmp_path):
    return sorted((tmp_path / "cold").glob("*"))


def offload(site, topic="t"):
    last = site.ledgers(topic)[-1]["ledgerId"]
    site.call("PUT", f"{at(topic)}/offload", {"ledgerId": last, "entryId": 0})


def status(site, wanted):
    probe = lambda: (it := site.get(f"{at('t')}/offload"))["status"] == wanted and it  # noqa: E731
    return eventually(probe, f"the status {wanted}")


def test_every_way_of_reading_crosses_the_tiers(start, s3):
    site = start(small_ledgers(40) | s3.settings | AT_ONCE)
    sent, producer = payloads(130, 20_000), site.producer("t")
    ids = [producer.send(it, partition_key=f"k{n % 50}") for n, it in enumerate(sent)]
    site.await_cold("t")
    site.crash()
    assert site.read_all("t") == sent
    consumer = site.subscribe("t")
    messages = receive(consumer, 130)
    assert [it.data() for it in messages] == sent
    consumer.seek(ids[57])
    assert receive(consumer, 1)[0].data() in sent[57:59]
    moment = messages[90].publish_timestamp()
    consumer.seek(moment)
    first = next(it for it in messages if it.publish_timestamp() >= moment)
    assert receive(consumer, 1)[0].data() == first.data()
    site.call("PUT", f"{at('t')}/subscription/idle", "earliest")
    assert site.call("POST", f"{at('t')}/subscription/idle/analyzeBacklog")["entries"] == 130
    site.call("PUT", f"{at('t')}/compaction")
    eventually(lambda: site.get(f"{at('t')}/compaction")["status"] == "SUCCESS")
    assert site.read_all("t", is_read_compacted=True) == sent[80:]
    assert site.get(f"{at('t')}/stats")["offloadedStorageSize"] > 120 * 20_000


def test_the_admin_call_offloads_and_the_lag_keeps_the_bookies_copy(start, tmp_path):
    site = start(small_ledgers(10) | folder(tmp_path))
    site.send("t", [b"m%d" % it for it in range(25)])
    assert not any(it["offloaded"] for it in site.ledgers("t"))
    offload(site)
    status(site, "SUCCESS")
    tiers = [(it["offloaded"], it.get("bookkeeperDeleted", False)) for it in site.ledgers("t")]
    assert tiers == [(True, False), (True, False), (False, False)]
    site.call("PUT", f"{NS}/offloadDeletionLagMs", 0)
    site.await_cold("t")
    site.crash()
    site.call("PUT", f"{at('t')}/subscription/s", "earliest")
    assert site.http("GET", f"{at('t')}/subscription/s/position/4") == (200, "m3")


@pytest.mark.parametrize("route", ["offloadThreshold", "offloadThresholdInSeconds"])
def test_a_namespaces_threshold_offloads(start, tmp_path, route):
    site = start(small_ledgers(10) | folder(tmp_path))
    site.send("t", payloads(25))
    site.call("PUT", f"{NS}/{route}", 1)
    eventually(lambda: len(files(tmp_path)) == 2 * OBJECTS_PER_LEDGER)


def test_the_newest_bytes_stay_under_a_topics_threshold(start, tmp_path):
    site = start(small_ledgers(10) | folder(tmp_path))
    site.send("t", payloads(55, 1000))
    policy = {"managedLedgerOffloadThresholdInBytes": 20_000}
    site.call("POST", f"{at('t')}/offloadPolicies", policy)
    wanted = [True] * 4 + [False] * 2
    eventually(lambda: [it["offloaded"] for it in site.ledgers("t")] == wanted)


def test_retention_and_deletion_remove_objects(start, s3):
    site = start(small_ledgers(10) | s3.settings | AT_ONCE | {"retentionCheckIntervalInSeconds": 1})
    for topic in "ab":
        site.send(topic, payloads(25))
        site.await_cold(topic)
    assert len(s3.names()) == 4 * OBJECTS_PER_LEDGER
    site.call("DELETE", at("a"))
    eventually(lambda: len(s3.names()) == 2 * OBJECTS_PER_LEDGER)
    site.call("POST", f"{NS}/retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    eventually(lambda: not s3.names())


def test_an_outage_stops_nothing_else_and_ends_by_itself(start, s3):
    site = start(small_ledgers(10) | s3.settings | AT_ONCE)
    s3.stop()
    sent, consumer = payloads(35), site.subscribe("t")
    site.send("t", sent)
    assert [it.data() for it in receive(consumer, 35)] == sent
    assert status(site, "ERROR")["lastError"]
    assert not any(it["offloaded"] for it in site.ledgers("t"))
    s3.start()
    site.await_cold("t")
    status(site, "SUCCESS")


def test_a_store_that_hangs_holds_up_no_publishing_or_tailing(start, s3):
    site = start(small_ledgers(10) | s3.settings | AT_ONCE)
    s3.process.send_signal(signal.SIGSTOP)
    sent, consumer = payloads(95), site.subscribe("t")
    site.send("t", sent)
    assert [it.data() for it in receive(consumer, 95)] == sent
    s3.process.send_signal(signal.SIGCONT)
    site.await_cold("t")


def test_refused_credentials_are_named(start, s3):
    wrong = {"s3ManagedLedgerOffloadCredentialSecret": "not the secret"}
    site = start(small_ledgers(10) | s3.settings | AT_ONCE | wrong)
    site.send("t", payloads(15))
    reason = status(site, "ERROR")["lastError"]
    assert "403" in reason and "not the secret" not in reason


def test_crashes_lose_nothing_and_leave_no_orphan(start, s3):
    seed = int(os.environ.get("GEMINGA_TEST_SEED", 1))
    print(f"GEMINGA_TEST_SEED={seed}")
    often = {"offloadedObjectsCheckIntervalSeconds": 1}
    site, dice = start(small_ledgers(8) | s3.settings | AT_ONCE | often), random.Random(seed)
    sent, done = payloads(400, 30_000), 0
    while done < len(sent):
        step = dice.randrange(20, 70)
        site.send("t", sent[done : done + step])
        done += step
        site.crash()
    site.await_cold("t")
    assert site.read_all("t") == sent
    count = lambda: sum(it["offloaded"] for it in site.ledgers("t"))  # noqa: E731
    eventually(lambda: len(s3.names()) == OBJECTS_PER_LEDGER * count(), "orphans to go")
    site.call("DELETE", f"{at('t')}?force=true")
    site.crash()
    eventually(lambda: not s3.names(), "objects to go")


def test_memory_does_not_grow_with_a_ledgers_size(start, s3):
    site = start(small_ledgers(300) | s3.settings | {"managedLedgerOffloadDeletionLagMs": 0})
    site.send("t", [bytes(1_000_000)] * 301)
    site.crash()
    before = site.peak_megabytes()
    offload(site)
    site.await_cold("t")
    assert site.peak_megabytes() - before < 150


def test_a_damaged_object_is_named_and_not_delivered(start, tmp_path):
    site = start(small_ledgers(10) | folder(tmp_path) | AT_ONCE)
    site.send("t", [b"precious %d" % it for it in range(15)])
    site.await_cold("t")
    data = files(tmp_path)[0]
    data.write_bytes(data.read_bytes().replace(b"precious 3", b"worthles 3"))
    site.crash()
    code, reason = site.http("GET", f"{at('t')}/ledger/{site.ledgers('t')[0]['ledgerId']}/entry/3")
    assert code == 500 and data.name in reason


def test_pulsar_reads_our_objects_and_we_read_its(start, s3):
    site = start(small_ledgers(300) | s3.settings | AT_ONCE)
    sent = payloads(310, 20_000)
    site.send("t", sent)
    site.await_cold("t")
    name = s3.names()[0]
    uuid, ledger = name.split("-ledger-")
    path = f"{CACHE}/offloader:{CACHE}/peers/lib/*:{CACHE}/offloader/*"
    keys = dict(zip(["ACCESS_KEY_ID", "ACCESS_KEY_SECRET"], s3.keys, strict=True))
    s3.api.make_bucket("rewritten")
    # With an empty hosts file, it can reach no provider by name.
    command = ["java", f"-Djdk.net.hosts.file={os.devnull}", "-cp", path]
    command += ["Rewrite", s3.url, uuid, ledger]
    printed = subprocess.check_output(command, env=os.environ | keys, text=True, timeout=120)
    entries = [bytes.fromhex(it[6:]) for it in printed.splitlines() if it.startswith("entry ")]
    assert [it[-len(sent[0]) :] for it in entries] == sent[:300]

    s3.api.remove_object("cold", f"{name}-geminga-index")
    for it in (name, f"{name}-index"):
        s3.api.copy_object("cold", it, CopySource("rewritten", it))
    site.crash()
    assert site.read_all("t") == sent
    middle = pulsar.MessageId(-1, int(ledger), 280, -1)
    assert site.client.create_reader("t", middle).read_next().data() == sent[281]


def test_azure(start, serve, tmp_path, monkeypatch):
    [port], key = free_ports(1), base64.b64encode(b"a key for tests").decode()
    command = [HERE / "web/node_modules/.bin/azurite-blob", "--silent", "--disableTelemetry"]
    command += ["--blobHost", HOST, "--blobPort", str(port), "--location", tmp_path]
    serve(
        [*command, "--skipApiVersionCheck"], port, os.environ | {"AZURITE_ACCOUNTS": f"own:{key}"}
    )
    url = f"http://{HOST}:{port}/own"
    service = BlobServiceClient(url, {"account_name": "own", "account_key": key})
    container = service.create_container("cold")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "own")
    monkeypatch.setenv("AZURE_STORAGE_ACCESS_KEY", key)
    place = {"managedLedgerOffloadBucket": "cold", "managedLedgerOffloadServiceEndpoint": url}
    site = start(small_ledgers(10) | AT_ONCE | place | {"managedLedgerOffloadDriver": "azureblob"})
    sent = payloads(25, 900_000)
    site.send("t", sent)
    site.await_cold("t")
    site.crash()
    assert site.read_all("t") == sent
    site.call("DELETE", f"{at('t')}?force=true")
    eventually(lambda: not list(container.list_blob_names()))


def test_another_broker_reads_what_a_dead_one_offloaded(start, s3):
    site = start(small_ledgers(10) | s3.settings | AT_ONCE, cluster=True)
    sent, doomed = payloads(35), site.process.members[1]
    site.process.gather_on(doomed)
    site.send("t", sent)
    site.await_cold("t")
    doomed.stop(signal.SIGKILL)
    assert site.read_all("t") == sent


def test_only_a_super_user_chooses_a_folder_or_an_endpoint(start, token, tmp_path):
    site = start(secure=True)
    owned = {"adminRoles": ["owner"], "allowedClusters": ["standalone"]}
    site.call("POST", "admin/v2/tenants/public", owned)
    code, _ = site.acting_as(token("owner")).http("POST", f"{NS}/offloadPolicies", folder(tmp_path))
    assert code == 403
    site.call("POST", f"{NS}/offloadPolicies", folder(tmp_path))


def test_objects_go_even_when_their_keys_went_with_the_topic(start, s3):
    wrong = {"s3ManagedLedgerOffloadCredentialSecret": "not the secret"}
    site = start(small_ledgers(10) | s3.settings | AT_ONCE | wrong)
    site.call("PUT", at("t"))
    keys = {key: it for key, it in s3.settings.items() if "Credential" in key}
    site.call("POST", f"{at('t')}/offloadPolicies", keys)
    site.send("t", payloads(15))
    site.await_cold("t")
    site.call("DELETE", at("t"))
    eventually(lambda: not s3.names(), "objects to go")
