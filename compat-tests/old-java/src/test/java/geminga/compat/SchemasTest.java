package geminga.compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.concurrent.Callable;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.junit.jupiter.api.Test;

class SchemasTest extends OldClient {
  static class Order {
    public String item = "tea";
  }

  @Test
  void avroRecordArrivesAndItsSchemaIsRegistered() throws Exception {
    publishOrder();
    assertEquals("tea", despiteTheClientsRace(() -> next(subscribe(Schema.AVRO(Order.class))::receive).getValue().item));
    var registered = Broker.http("GET", "/admin/v2/schemas/public/default/" + name + "/schema", "");
    assertEquals("AVRO", registered.required("type").asText());
  }

  @Test
  void autoConsumeFetchesTheSchema() throws Exception {
    publishOrder();
    assertEquals("tea", despiteTheClientsRace(this::itemByAutoConsume));
  }

  @Test
  void autoConsumeFetchesTheSchemaOverHttp() throws Exception {
    connect(Broker.WEB_URL);
    publishOrder();
    assertEquals("tea", itemByAutoConsume());
  }

  @Test
  void incompatibleProducerIsRefused() throws Exception {
    publishOrder();
    assertThrows(
        PulsarClientException.IncompatibleSchemaException.class,
        () -> client.newProducer(Schema.STRING).topic(topic).create());
  }

  private void publishOrder() throws Exception {
    client.newProducer(Schema.AVRO(Order.class)).topic(topic).create().send(new Order());
  }

  private Object itemByAutoConsume() throws Exception {
    return next(subscribe(Schema.AUTO_CONSUME())::receive).getValue().getField("item");
  }

  /**
   * This client recycles the answer to GET_SCHEMA as soon as it has arrived, so a calling thread that
   * is slower than the broker reads an empty schema.
   */
  private Object despiteTheClientsRace(Callable<Object> read) throws Exception {
    for (int attempt = 1; ; attempt++) {
      try {
        return read.call();
      } catch (PulsarClientException | RuntimeException error) {
        if (attempt == 20) {
          throw error;
        }
        connect(Broker.SERVICE_URL);
      }
    }
  }

  private <T> Consumer<T> subscribe(Schema<T> schema) throws Exception {
    return client
        .newConsumer(schema)
        .topic(topic)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .subscribe();
  }
}
