package geminga.compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.ConsumerCryptoFailureAction;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

class PayloadsTest extends Scenario {
  private Map<String, List<Consumer<byte[]>>> subscribeEveryType(ConsumerBuilder<byte[]> builder) throws Exception {
    var subscriptions = new TreeMap<String, List<Consumer<byte[]>>>();
    for (var type : SubscriptionType.values()) {
      var typed = builder.clone().subscriptionName(type.name()).subscriptionType(type);
      var first = typed.subscribe();
      boolean alone = type == SubscriptionType.Exclusive;
      subscriptions.put(type.name(), alone ? List.of(first) : List.of(first, typed.subscribe()));
    }
    return subscriptions;
  }

  private void expectOnEach(Map<String, List<Consumer<byte[]>>> subscriptions, List<String> wanted) throws Exception {
    for (String name : subscriptions.keySet()) {
      var got = gather(subscriptions.get(name), wanted.size(), true).stream().flatMap(List::stream).toList();
      assertEquals(sorted(wanted), sorted(texts(got)), name);
      eventually("no backlog on " + name, () -> stats(name).required("msgBacklog").asInt() == 0);
    }
  }

  @Test
  void chunksOnEverySubscriptionType() throws Exception {
    var subscriptions = subscribeEveryType(consumer());
    var wanted = keyed("k", 5, 0, 4).stream().map(text -> text + "0123456".repeat(100)).toList();
    var chunking = producer().enableChunking(true).chunkMaxMessageSize(100);
    var first = chunking.create();
    var second = chunking.create();
    var other = background(() -> publish(first, wanted.subList(0, 10)));
    publish(second, wanted.subList(10, 20));
    other.get();
    expectOnEach(subscriptions, wanted);
  }

  private static ProducerBuilder<byte[]> encrypting(ProducerBuilder<byte[]> builder) {
    return builder.addEncryptionKey("key").defaultCryptoKeyReader(SECRETS.resolve("message.pub").toUri().toString());
  }

  @Test
  void encryptionOnEverySubscriptionType() throws Exception {
    String privateKey = SECRETS.resolve("message.key").toUri().toString();
    var subscriptions = subscribeEveryType(consumer().defaultCryptoKeyReader(privateKey));
    var keyless = consumer().cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME).subscribe();
    var wanted = keyed("secret", 10, 0, 3);
    publish(encrypting(producer()).create(), wanted.subList(0, 10));
    publish(encrypting(batchingProducer()).create(), wanted.subList(10, 30));
    expectOnEach(subscriptions, wanted);
    assertFalse(texts(receive(keyless::receive, 1)).get(0).contains("secret"));
  }
}
