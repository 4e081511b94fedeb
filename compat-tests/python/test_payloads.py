from concurrent.futures import ThreadPoolExecutor

import pulsar
from pulsar import ConsumerType

from support import SECRETS, gather, keyed, publish, receive, texts

CONSUMERS = {
    ConsumerType.Exclusive: 1,
    ConsumerType.Failover: 2,
    ConsumerType.Shared: 2,
    ConsumerType.KeyShared: 2,
}


def subscribe_every_type(s, **options):
    return {
        kind.name: [s.subscribe(kind.name, consumer_type=kind, **options) for _ in range(count)]
        for kind, count in CONSUMERS.items()
    }


def expect_on_each(s, subscriptions, wanted):
    for name, consumers in subscriptions.items():
        got = [text for share in gather(consumers, len(wanted)) for text in texts(share)]
        intact = sorted(got) == sorted(wanted)
        assert intact, f"{name} got {[(text[:8], len(text)) for text in got]}"
        s.await_backlog(0, name)


def test_chunks_on_every_subscription_type(s):
    subscriptions = subscribe_every_type(s)
    wanted = [text + "0123456" * 800_000 for text in keyed("k", 2, range(1))]
    producers = [s.producer(chunking_enabled=True) for _ in wanted]
    with ThreadPoolExecutor(2) as background:
        list(
            background.map(
                lambda p, text: p.send(text.encode(), partition_key=text[:2]), producers, wanted
            )
        )
    expect_on_each(s, subscriptions, wanted)


def test_encryption_on_every_subscription_type(s):
    keys = pulsar.CryptoKeyReader(str(SECRETS / "message.pub"), str(SECRETS / "message.key"))
    subscriptions = subscribe_every_type(s, crypto_key_reader=keys)
    keyless = s.subscribe(crypto_failure_action=pulsar.ConsumerCryptoFailureAction.CONSUME)
    wanted = keyed("secret", 10, range(3))
    publish(s.producer(encryption_key="key", crypto_key_reader=keys), wanted[:10])
    publish(s.batching_producer(encryption_key="key", crypto_key_reader=keys), wanted[10:])
    expect_on_each(s, subscriptions, wanted)
    assert b"secret" not in receive(keyless, 1)[0].data()
