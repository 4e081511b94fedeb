"""A job queue: workers share one subscription, and a job that keeps failing is set aside."""

import sys
from typing import Any

import pulsar


def work(consumer: Any, job: Any) -> None:
    if job.data() == b"broken.png":
        consumer.negative_acknowledge(job)
    else:
        consumer.acknowledge(job)
        results.send(b"resized " + job.data())


client = pulsar.Client(sys.argv[1] if len(sys.argv) > 1 else "pulsar://localhost:6650")
outcomes = client.subscribe(["jobs-done", "jobs-failed"], "report")
results = client.create_producer("jobs-done")
workers = [
    client.subscribe(
        "jobs",
        "workers",
        consumer_type=pulsar.ConsumerType.Shared,
        message_listener=work,
        negative_ack_redelivery_delay_ms=100,
        dead_letter_policy=pulsar.ConsumerDeadLetterPolicy(2, "jobs-failed"),
    )
    for _ in range(2)
]
jobs = client.create_producer("jobs")
for name in (b"cat.png", b"broken.png", b"dog.png"):
    jobs.send(name)
for _ in range(3):
    outcome = outcomes.receive()
    print(f"{outcome.topic_name().rpartition('/')[2]}: {outcome.data().decode()}")
    outcomes.acknowledge(outcome)
client.close()
