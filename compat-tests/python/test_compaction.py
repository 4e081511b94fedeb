from pulsar import MessageId

from support import eventually, expect, expect_only, keyed, publish, receive, restart, texts


def fill_and_compact(s):
    """Leaves k1:3 to k4:3 in the compacted log, and k1:4 after it."""
    s.subscribe().close()
    producer, batching = s.producer(), s.batching_producer()
    publish(producer, keyed("k", 5, range(2)))
    publish(batching, keyed("k", 5, range(2, 4)))
    producer.send(b"", partition_key="k0")
    # Pulsar compacts only what is readable, which can lag the receipts on a new topic.
    consumer = s.subscribe()
    receive(consumer, 21)
    consumer.close()
    s.admin("PUT", "compaction")
    eventually("compaction", lambda: s.admin("GET", "compaction")["status"] != "RUNNING")
    assert s.admin("GET", "compaction")["status"] == "SUCCESS"
    publish(producer, ["k1:4"])
    producer.close()
    batching.close()


def live(source, count):
    """The client hands over what compaction removed from a batch, without a payload."""
    found = []
    while len(found) < count:
        found += filter(None, texts(receive(source, 1)))
    return found


def test_compaction_across_sigkill(s):
    fill_and_compact(s)

    restart("SIGKILL")

    wanted = ["k1:3", "k2:3", "k3:3", "k4:3", "k1:4"]
    reader = s.reader(MessageId.earliest, is_read_compacted=True)
    assert live(reader, 5) == wanted
    assert not reader.has_message_available()
    compacted = s.subscribe("compacted", is_read_compacted=True)
    assert live(compacted, 5) == wanted
    expect_only(compacted, s.producer(), [])
    expect(s.subscribe(), [*keyed("k", 5, range(4)), "", "k1:4"])


def test_compaction_by_threshold(s):
    s.own_namespace()
    s.subscribe().close()
    publish(s.producer(), keyed("k", 1, range(20)))
    s.policy("PUT", "compactionThreshold", 100)

    def compacted():
        reader = s.reader(MessageId.earliest, is_read_compacted=True)
        first = texts(receive(reader, 1))
        reader.close()
        return first == ["k0:19"]

    eventually("compaction", compacted)


def test_table_view(s):
    fill_and_compact(s)
    view, entries = s.client.create_table_view(s.topic), {}
    view.for_each(entries.__setitem__)
    assert entries == {"k1": b"k1:4", "k2": b"k2:3", "k3": b"k3:3", "k4": b"k4:3"}
    publish(s.producer(), ["k9:0"])
    eventually("the new key", lambda: view.get("k9") == b"k9:0")
    view.close()
