"""Notification fan-out: every subscription gets every message."""

import sys

import pulsar

client = pulsar.Client(sys.argv[1] if len(sys.argv) > 1 else "pulsar://localhost:6650")
channels = {name: client.subscribe("notifications", name) for name in ("email", "push", "sms")}
client.create_producer("notifications").send(b"Your order has shipped")
for name, consumer in channels.items():
    message = consumer.receive()
    print(f"{name}: {message.data().decode()}")
    consumer.acknowledge(message)
client.close()
