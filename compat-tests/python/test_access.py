from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest
from pulsar import ProducerAccessMode as Mode

from support import PATIENCE_SECONDS, eventually, expect_only, publish, refused, restart


def test_access_exclusive_across_sigkill(s):
    s.subscribe().close()
    for text in ("m0", "m1"):
        holder = s.producer(access_mode=Mode.Exclusive)
        with pytest.raises(pulsar.PulsarException, match="Fenced"):
            s.producer(access_mode=Mode.Exclusive)
        assert refused(pulsar.ProducerBusy, s.producer)
        publish(holder, [text])
        holder.close()
    epoch = s.admin("GET", "stats")["topicEpoch"]

    restart("SIGKILL")

    holder = s.producer(access_mode=Mode.Exclusive)
    assert s.admin("GET", "stats")["topicEpoch"] > epoch
    expect_only(s.subscribe(), holder, ["m0", "m1"])


def test_access_wait_for_exclusive(s):
    consumer, holder = s.subscribe(), s.producer(access_mode=Mode.Exclusive)
    with ThreadPoolExecutor(1) as background:
        waiting = background.submit(s.producer, access_mode=Mode.WaitForExclusive)
        eventually("a waiter", lambda: s.admin("GET", "stats")["waitingPublishers"] == 1)
        publish(holder, ["m0"])
        assert not waiting.done()
        holder.close()
        expect_only(consumer, waiting.result(PATIENCE_SECONDS), ["m0"])


def test_access_fencing(s):
    consumer, former = s.subscribe(), s.producer(access_mode=Mode.Exclusive)
    publish(former, ["m0"])
    s.connect()
    holder = s.producer(access_mode=Mode.ExclusiveWithFencing)
    with pytest.raises(pulsar.PulsarException, match="Fenced"):
        former.send(b"fenced")
    expect_only(consumer, holder, ["m0"])
