from concurrent.futures import ThreadPoolExecutor

from pulsar import MessageId

from support import END, expect, expect_only, numbered, publish, receive, restart, texts

BURST = 20
MOST_MESSAGES = 20_000


def survive_restart_under_load(s, signal):
    # The small queue leaves most messages with the broker, so they must come from its disk.
    consumer = s.subscribe(receiver_queue_size=10)
    producer = s.producer(send_timeout_millis=0)
    confirmed = 100
    publish(producer, numbered(0, confirmed))
    seen = texts(expect(consumer, numbered(0, 50)))

    with ThreadPoolExecutor(1) as background:
        restarting = background.submit(restart, signal)
        while not restarting.done() and confirmed < MOST_MESSAGES:
            publish(producer, numbered(confirmed, confirmed + BURST))
            confirmed += BURST
        restarting.result()
    publish(producer, [END])

    # Unacked messages come again, and a send whose receipt was lost is stored twice.
    while seen[-1] != END:
        seen += texts(receive(consumer, 1))
    assert list(dict.fromkeys(seen)) == [*numbered(0, confirmed), END]


def test_restart_sigterm_under_load(s):
    survive_restart_under_load(s, "SIGTERM")


def test_restart_sigkill_under_load(s):
    survive_restart_under_load(s, "SIGKILL")


def test_cluster_broker_killed_under_load(s):
    survive_restart_under_load(s, "broker")


def test_cluster_bookie_killed_under_load(s):
    survive_restart_under_load(s, "bookie")


def test_cluster_zookeeper_killed_under_load(s):
    survive_restart_under_load(s, "zookeeper")


def test_cluster_grown_under_load(s):
    survive_restart_under_load(s, "growth")


def test_restart_keeps_acks_and_log(s):
    consumer, producer = s.subscribe(), s.producer()
    publish(producer, numbered(0, 20))
    for message in expect(consumer, numbered(0, 20))[::2]:
        consumer.acknowledge(message)
    s.await_backlog(10)
    consumer.close()
    producer.close()

    restart("SIGTERM")

    reader = s.reader(MessageId.earliest)
    assert reader.has_message_available()
    expect(reader, numbered(0, 20))
    assert not reader.has_message_available()
    expect_only(s.subscribe(), s.producer(), numbered(1, 20, 2))
