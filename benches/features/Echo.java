import java.util.function.Function;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/** The same work as a function, and as a program whose arguments are a URL, an input and an output. */
public final class Echo implements Function<byte[], byte[]> {
  @Override
  public byte[] apply(byte[] value) {
    return value;
  }

  public static void main(String[] words) throws PulsarClientException {
    PulsarClient client = PulsarClient.builder().serviceUrl(words[0]).build();
    var consumer = client.newConsumer().topic(words[1]).subscriptionName("loop").subscriptionType(SubscriptionType.Shared)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
    var producer = client.newProducer().topic(words[2]).blockIfQueueFull(true).create();
    while (true) {
      var message = consumer.receive();
      producer.sendAsync(message.getValue()).thenRun(() -> consumer.acknowledgeAsync(message));
    }
  }
}
