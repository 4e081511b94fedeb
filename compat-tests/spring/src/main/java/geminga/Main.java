package geminga;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.schema.SchemaType;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.pulsar.annotation.PulsarListener;
import org.springframework.pulsar.core.PulsarTemplate;
import org.springframework.pulsar.core.PulsarTopic;
import org.springframework.pulsar.core.PulsarTopicBuilder;

/** A shop: a provisioned topic, JSON records, listeners, a batch listener and a dead-letter topic. */
@SpringBootApplication
public class Main {
  private static final int ORDERS = 20;
  private static final CountDownLatch SETTLED = new CountDownLatch(ORDERS);

  /** What the topic holds. */
  public record Order(int number) {}

  private final PulsarTemplate<Object> template;

  Main(PulsarTemplate<Object> template) {
    this.template = template;
  }

  @Bean
  static PulsarTopic orders(PulsarTopicBuilder topics) {
    return topics.name("orders").numberOfPartitions(3).build();
  }

  @Bean
  static DeadLetterPolicy setAside() {
    return DeadLetterPolicy.builder().maxRedeliverCount(1).deadLetterTopic("refused").build();
  }

  @PulsarListener(topics = "orders", subscriptionName = "packing", schemaType = SchemaType.JSON,
      subscriptionType = SubscriptionType.Shared, concurrency = "2", deadLetterPolicy = "setAside",
      properties = "negativeAckRedeliveryDelayMicros=10000")
  void pack(Order order) {
    if (order.number() == 13) {
      throw new IllegalStateException("out of stock");
    }
    template.send("packed", "order " + order.number());
  }

  @PulsarListener(topics = "packed", subscriptionName = "shipping", batch = true)
  void ship(List<String> parcels) {
    for (String parcel : parcels) {
      System.out.println("shipped " + parcel);
      SETTLED.countDown();
    }
  }

  @PulsarListener(topics = "refused", subscriptionName = "support", schemaType = SchemaType.JSON)
  void apologise(Order order) {
    System.out.println("refused order " + order.number());
    SETTLED.countDown();
  }

  /** The arguments are the service URL and the admin URL. */
  public static void main(String[] urls) throws InterruptedException {
    try (var context = SpringApplication.run(Main.class,
        "--spring.pulsar.client.service-url=" + urls[0],
        "--spring.pulsar.admin.service-url=" + urls[1],
        "--spring.pulsar.consumer.subscription.initial-position=earliest")) {
      for (int number = 0; number < ORDERS; number++) {
        context.getBean(Main.class).send(new Order(number));
      }
      SETTLED.await();
    }
  }

  void send(Order order) {
    template.send("orders", order);
  }
}
