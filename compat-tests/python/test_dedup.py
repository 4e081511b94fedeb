from concurrent.futures import Future, ThreadPoolExecutor

import pulsar

from support import (
    END,
    PATIENCE_SECONDS,
    expect,
    expect_only,
    numbered,
    publish,
    receive,
    restart,
    texts,
)

BURST = 20
MOST_MESSAGES = 20_000


def deduplicate(s):
    s.own_namespace()
    s.policy("POST", "deduplication", True)


def test_dedup_batches(s):
    deduplicate(s)
    consumer = s.subscribe()
    for count in (20, 30):
        producer = s.batching_producer(producer_name="writer")
        receipts = [Future() for _ in range(count)]
        for number, receipt in enumerate(receipts):
            producer.send_async(
                f"m{number}".encode(),
                lambda result, _, r=receipt: r.set_result(result),
                sequence_id=1 + number,
            )
        assert {receipt.result(PATIENCE_SECONDS) for receipt in receipts} == {pulsar.Result.Ok}
        producer.close()
    expect_only(consumer, s.producer(), numbered(0, 30))


def test_dedup_chunks(s):
    deduplicate(s)
    consumer, payloads = s.subscribe(), [letter * 5_500_000 for letter in "ab"]
    for count in (1, 2):
        producer = s.producer(producer_name="writer", chunking_enabled=True)
        for number in range(count):
            producer.send(payloads[number].encode(), sequence_id=1 + number)
        producer.close()
    intact = texts(receive(consumer, 2)) == payloads
    assert intact
    expect_only(consumer, s.producer(), [])


def test_dedup_across_sigkill(s):
    deduplicate(s)
    s.subscribe().close()
    idle = s.producer(producer_name="idle")
    idle.send(b"first", sequence_id=41)
    idle.close()
    producer, confirmed = s.producer(send_timeout_millis=0), 0

    with ThreadPoolExecutor(1) as background:
        restarting = background.submit(restart, "SIGKILL")
        while not restarting.done() and confirmed < MOST_MESSAGES:
            publish(producer, numbered(confirmed, confirmed + BURST))
            confirmed += BURST
        restarting.result()

    idle = s.producer(producer_name="idle")
    assert idle.last_sequence_id() == 41
    idle.send(b"repeat", sequence_id=41)
    idle.send(END.encode(), sequence_id=42)
    expect(s.subscribe(), ["first", *numbered(0, confirmed), END])
