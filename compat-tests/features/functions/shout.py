import os

from pulsar import Function


class Shout(Function):
    def process(self, text, context):
        if text == "poison":
            raise ValueError("cannot swallow that")
        context.incr_counter("seen", 1)
        context.get_logger().info("heard %s", text)
        mark = context.get_user_config_value("mark") or ""
        return f"{text.upper()}{mark}{context.get_counter('seen')}"


class Who(Function):
    def process(self, text, context):
        return f"{text} {os.getpid()}"


class Hoard(Function):
    def process(self, text, context):
        context.put_state("all", text * 1_000_000)


class Trespass(Function):
    def process(self, topic, context):
        context.publish(topic, "hello")
        return "sent"
