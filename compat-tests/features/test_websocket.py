import base64
import signal
import socket

import pulsar
import pytest

from support import KEEP_ALL, NS, at, eventually, receive, text_of

T = "persistent/public/default/t"


def backlog(site):
    return site.get(f"{at('t')}/stats")["subscriptions"]["s"]["msgBacklog"]


@pytest.mark.parametrize(
    "options", ["", "batchingEnabled=true&batchingMaxPublishDelay=1", "compressionType=LZ4"]
)
def test_a_socket_publishes_to_a_binary_client(start, options):
    site = start()
    consumer, producer = (
        site.subscribe("t"),
        site.socket(f"producer/{T}?producerName=web&{options}"),
    )
    reply = producer.publish("héllo", key="k", properties={"a": "b"}, context="7")
    assert (reply["result"], reply["context"]) == ("ok", "7")
    [message] = receive(consumer, 1)
    assert message.data().decode() == "héllo"
    assert (message.partition_key(), message.properties()) == ("k", {"a": "b"})
    named = pulsar.MessageId.deserialize(base64.b64decode(reply["messageId"]))
    assert named.entry_id() == message.message_id().entry_id()


def test_a_refused_batch_holds_up_no_later_one(start):
    site = start()
    site.call("PUT", at("t"))
    site.call("POST", f"{at('t')}/maxMessageSize", 1000)
    batches = "batchingEnabled=true&batchingMaxMessages=2&batchingMaxPublishDelay=60000"
    producer = site.socket(f"producer/{T}?{batches}&sendTimeoutMillis=0")
    for size, is_stored in [(400, False), (1, True)]:
        for _ in range(2):
            producer.send({"payload": "AAAA" * (size // 2 + 1)})
        assert [producer.next()["result"] == "ok" for _ in range(2)] == [is_stored] * 2


def test_bad_frames_get_their_codes(start):
    site = start({"webSocketMaxTextFrameSize": 1000})
    producer = site.socket(f"producer/{T}")
    for frame, code in [("{", 3), ({"payload": "!!"}, 7)]:
        producer.send(frame)
        assert producer.next()["result"] == f"send-error:{code}"
    assert producer.publish("still fine")["result"] == "ok"
    assert producer.publish("x" * 2000)["closed"] == 1009
    assert site.socket(f"consumer/{T}/s?subscriptionType=Odd").refusal == 400
    assert site.socket("producer/persistent/public/missing/t").refusal == 404
    assert site.socket(f"consumer/{T}/s").refusal is None
    assert site.socket(f"consumer/{T}/s").refusal == 409


@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_batches_come_unpacked_and_are_acknowledged_one_by_one(start, codec):
    site = start()
    consumer = site.socket(f"consumer/{T}/s?subscriptionType=Shared")
    packed = {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000}
    sent = [b"m%d" % it for it in range(10)]
    site.send("t", sent, compression_type=getattr(pulsar.CompressionType, codec), **packed)
    frames = [consumer.next() for _ in sent]
    assert [text_of(it).encode() for it in frames] == sent
    for frame in frames[1:]:
        consumer.send({"messageId": frame["messageId"]})
    assert consumer.is_drained() and backlog(site) == 1
    consumer.send({"messageId": frames[0]["messageId"]})
    eventually(lambda: backlog(site) == 0)


def test_negative_acks_end_in_the_dead_letter_topic(start):
    site = start()
    dead = site.subscribe("dead")
    options = "negativeAckRedeliveryDelay=1&maxRedeliverCount=2&deadLetterTopic=dead"
    consumer = site.socket(f"consumer/{T}/s?subscriptionType=Shared&{options}")
    site.send("t", [b"bad"])
    for count in range(3):
        frame = consumer.next()
        assert frame["redeliveryCount"] == count
        consumer.send({"type": "negativeAcknowledge", "messageId": frame["messageId"]})
    assert receive(dead, 1)[0].data() == b"bad"
    eventually(lambda: backlog(site) == 0)


def test_pull_mode_gives_what_is_asked_for(start):
    site = start()
    consumer = site.socket(f"consumer/{T}/s?pullMode=true")
    site.send("t", [b"a", b"b", b"c"])
    assert consumer.is_drained()
    consumer.send({"type": "permit", "permitMessages": 2})
    assert [text_of(consumer.next()) for _ in range(2)] == ["a", "b"]
    assert consumer.is_drained()


def test_a_reader_starts_where_it_is_told(start):
    site = start(KEEP_ALL)
    site.send("t", [b"a", b"b", b"c"])
    reader = site.socket(f"reader/{T}?messageId=earliest&receiverQueueSize=2")
    first, _ = reader.next(), reader.next()
    assert text_of(first) == "a" and reader.is_drained()
    reader.send({"messageId": first["messageId"]})
    assert text_of(reader.next()) == "c"
    after = first["messageId"].replace("+", "%2B")
    assert text_of(site.socket(f"reader/{T}?messageId={after}").next()) == "b"


def test_a_socket_that_is_not_read_is_not_fed(start, stack):
    site = start()
    deaf = stack.enter_context(socket.create_connection(site.web[7:].split(":")))
    head = f"GET /ws/v2/consumer/{T}/s HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n"
    key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
    deaf.sendall(f"{head}Connection: Upgrade\r\n{key}\r\n".encode())
    assert b" 101 " in deaf.recv(100)
    other = site.subscribe("t")
    site.send("t", [b"x" * 200_000] * 600)
    receive(other, 600)
    assert site.get(f"{at('t')}/stats")["subscriptions"]["s"]["msgOutCounter"] < 300


def test_sockets_need_a_token_and_a_grant_and_lose_them(start, token):
    site = start(secure=True)
    assert site.socket(f"producer/{T}").refusal == 401
    assert site.socket(f"producer/{T}?token={token('user')}").refusal == 403
    site.call("POST", f"{NS}/permissions/user", ["produce"])
    producer = site.socket(f"producer/{T}?token={token('user')}")
    assert producer.publish("a")["result"] == "ok"
    assert site.socket(f"consumer/{T}/s?token={token('user')}").refusal == 403
    site.call("DELETE", f"{NS}/permissions/user")
    eventually(lambda: producer.publish("b").get("result") != "ok")


def test_any_node_serves_any_partition_even_as_it_moves(start, token):
    site = start(cluster=True, secure=True)
    nodes, own = site.process.members, f"token={token('user')}"
    site.call("PUT", f"{at('t')}/partitions", 8)
    site.call("POST", f"{NS}/permissions/user", ["produce", "consume"])
    consumer = site.on(nodes[0]).socket(f"consumer/{T}/s?{own}")
    producer = site.on(nodes[2]).socket(f"producer/{T}?{own}")
    seen = set()
    for first in (0, 40):
        texts = {f"m{it}" for it in range(first, first + 40)}
        assert {producer.publish(it, key=it)["result"] for it in texts} == {"ok"}
        while not texts <= seen:
            seen.add(text_of(frame := consumer.next()))
            consumer.send({"messageId": frame["messageId"]})
        if not first:
            site.process.gather_on(nodes[1])
            nodes[1].stop(signal.SIGTERM)


def test_a_reader_of_the_latest_misses_nothing_across_an_unload(start):
    site = start(KEEP_ALL)
    site.send("t", [b"old"])
    reader = site.socket(f"reader/{T}")
    site.call("PUT", f"{at('t')}/unload")
    site.call("POST", f"topics/{T}", {"messages": [{"payload": "new"}]})
    assert text_of(reader.next()) == "new"
    fresh = site.socket(f"reader/{T}-fresh")
    site.send("t-fresh", [b"first"])
    assert text_of(fresh.next()) == "first"


@pytest.mark.parametrize("first", ["Earliest", "Latest"])
def test_a_consumer_that_is_not_durable_keeps_its_place_across_an_unload(start, first):
    site = start(KEEP_ALL)
    site.send("t", [b"old"])
    query = f"subscriptionMode=NonDurable&subscriptionInitialPosition={first}"
    consumer = site.socket(f"consumer/{T}/s?{query}")
    if first == "Earliest":
        assert text_of(frame := consumer.next()) == "old"
        consumer.send({"messageId": frame["messageId"]})
    site.send("t", [b"unanswered"])
    assert text_of(consumer.next()) == "unanswered"
    # Its answer shows that the ack before it has been read.
    consumer.send({"type": "isEndOfTopic"})
    assert consumer.next() == {"endOfTopic": False}
    site.call("PUT", f"{at('t')}/unload")
    site.call("POST", f"topics/{T}", {"messages": [{"payload": "new"}]})
    assert [text_of(consumer.next()) for _ in range(2)] == ["unanswered", "new"]


def test_a_shared_consumer_that_is_not_durable_misses_no_delayed_message_across_an_unload(start):
    site = start(KEEP_ALL)
    producer = site.socket(f"producer/{T}")
    consumer = site.socket(f"consumer/{T}/s?subscriptionMode=NonDurable&subscriptionType=Shared")
    assert producer.publish("delayed", deliverAfterMs=3000)["result"] == "ok"
    assert producer.publish("prompt")["result"] == "ok"
    consumer.send({"messageId": consumer.next()["messageId"]})
    site.call("PUT", f"{at('t')}/unload")
    while text_of(consumer.next()) != "delayed":
        pass
