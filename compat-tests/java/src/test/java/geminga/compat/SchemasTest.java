package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.protobuf.Int64Value;
import com.google.protobuf.StringValue;
import java.io.File;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;
import org.junit.jupiter.api.Test;

class SchemasTest extends Scenario {
  private static final File SCHEMAS = new File("../schemas.json");

  /** What the Avro and JSON schemas are derived from. */
  public static class User {
    public String name = "a";
    public int age = 3;
  }

  private static String definition(String name) throws Exception {
    return JSON.readTree(SCHEMAS).required("definitions").required(name).toString();
  }

  private static GenericSchema<GenericRecord> avro(String name) throws Exception {
    var info = SchemaInfo.builder().name(name).type(SchemaType.AVRO).properties(Map.of());
    return Schema.generic(info.schema(definition(name).getBytes(UTF_8)).build());
  }

  private JsonNode registry(String route) throws Exception {
    return rest("GET", "schemas/" + topic.split("://")[1] + "/" + route, "");
  }

  private boolean accepts(Schema<?> schema) throws Exception {
    return !refused(IncompatibleSchemaException.class, client.newProducer(schema).topic(topic)::create);
  }

  private <T> Consumer<T> subscribe(Schema<T> schema, String subscription) throws Exception {
    return client
        .newConsumer(schema)
        .topic(topic)
        .subscriptionName(subscription)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .subscribe();
  }

  private static <T> T next(Consumer<T> consumer) throws Exception {
    return consumer.receive(PATIENCE_SECONDS, SECONDS).getValue();
  }

  private <T> T roundTrip(Schema<T> schema, T value, Schema<?> other) throws Exception {
    var consumer = subscribe(schema, SUBSCRIPTION);
    client.newProducer(schema).topic(topic).create().send(value);
    assertEquals(schema.getSchemaInfo().getType().name(), registry("schema").required("type").asText());
    assertFalse(accepts(other));
    assertTrue(refused(IncompatibleSchemaException.class, () -> subscribe(other, "other")));
    return next(consumer);
  }

  private <T> void primitive(Schema<T> schema, T value) throws Exception {
    topic += "x";
    assertEquals(value, roundTrip(schema, value, Schema.INT8));
  }

  @Test
  void schemaPrimitives() throws Exception {
    primitive(Schema.STRING, "héllo");
    primitive(Schema.BOOL, true);
    primitive(Schema.INT32, -5);
    primitive(Schema.INT64, 1L << 40);
    primitive(Schema.DOUBLE, 0.25);
    primitive(Schema.INSTANT, Instant.ofEpochSecond(1, 2));
  }

  @Test
  void schemaAvro() throws Exception {
    var user = new User();
    user.age = 4;
    assertEquals(4, roundTrip(Schema.AVRO(User.class), user, Schema.JSON(User.class)).age);
  }

  @Test
  void schemaJson() throws Exception {
    var user = new User();
    user.age = 4;
    assertEquals(4, roundTrip(Schema.JSON(User.class), user, Schema.AVRO(User.class)).age);
  }

  @Test
  void schemaProtobuf() throws Exception {
    var value = StringValue.of("a");
    assertEquals(value, roundTrip(Schema.PROTOBUF(StringValue.class), value, Schema.STRING));
  }

  @Test
  void schemaProtobufNative() throws Exception {
    var value = StringValue.of("a");
    var other = Schema.PROTOBUF_NATIVE(Int64Value.class);
    assertEquals(value, roundTrip(Schema.PROTOBUF_NATIVE(StringValue.class), value, other));
    assertEquals("a", next(subscribe(Schema.AUTO_CONSUME(), "auto")).getField("value"));
  }

  @Test
  void schemaKeyValue() throws Exception {
    for (var encoding : KeyValueEncodingType.values()) {
      topic += encoding;
      var schema = Schema.KeyValue(Schema.STRING, Schema.AVRO(User.class), encoding);
      var other = Schema.KeyValue(Schema.STRING, Schema.STRING, encoding);
      var pair = roundTrip(schema, new KeyValue<>("key", new User()), other);
      assertEquals("key", pair.getKey());
      assertEquals("a", pair.getValue().name);
    }
  }

  @Test
  void schemaStrategies() throws Exception {
    ownNamespace();
    for (var step : JSON.readTree(SCHEMAS).required("cases")) {
      policy("PUT", "schemaCompatibilityStrategy", step.required("strategy"));
      topic += "x";
      for (var name : step.required("history")) {
        assertTrue(accepts(avro(name.asText())), step::toString);
      }
      boolean accepted = accepts(avro(step.required("next").asText()));
      assertEquals(step.required("accepted").asBoolean(), accepted, step::toString);
    }
  }

  private void publishTwoVersions(boolean oneProducer) throws Exception {
    consumer().subscribe().close();
    var base = avro("base");
    var defaulted = avro("defaulted");
    try (var first = client.newProducer(base).topic(topic).create();
        var second = oneProducer ? null : client.newProducer(defaulted).topic(topic).create()) {
      first.send(base.newRecordBuilder().set("name", "a").build());
      var message = oneProducer ? first.newMessage(defaulted) : second.newMessage();
      message.value(defaulted.newRecordBuilder().set("name", "b").set("age", 3).build()).send();
    }
  }

  private void expectTwoVersions() throws Exception {
    assertEquals(List.of("0", "1"), registry("schemas").findValuesAsText("version"));
    var consumer = subscribe(avro("defaulted"), SUBSCRIPTION);
    assertEquals(7, next(consumer).getField("age"));
    assertEquals(3, next(consumer).getField("age"));
  }

  @Test
  void schemaEvolutionAcrossSigkill() throws Exception {
    ownNamespace();
    policy("PUT", "schemaCompatibilityStrategy", "BACKWARD_TRANSITIVE");
    publishTwoVersions(false);

    restart("SIGKILL");

    assertFalse(accepts(avro("required")));
    assertTrue(accepts(avro("base")));
    expectTwoVersions();
  }

  @Test
  void schemaAutoConsume() throws Exception {
    publishTwoVersions(false);
    var consumer = subscribe(Schema.AUTO_CONSUME(), SUBSCRIPTION);
    var first = next(consumer);
    assertEquals(1, first.getFields().size());
    assertEquals("a", first.getField("name"));
    assertEquals(3, next(consumer).getField("age"));
  }

  @Test
  void schemaMultiVersionProducer() throws Exception {
    publishTwoVersions(true);
    expectTwoVersions();
  }

  @Test
  void schemaValidationEnforced() throws Exception {
    ownNamespace();
    assertTrue(accepts(avro("base")));
    assertTrue(accepts(Schema.BYTES));
    policy("POST", "schemaValidationEnforced", true);
    eventually("a refusal", () -> !accepts(Schema.BYTES));
    assertTrue(accepts(avro("base")));
  }

  @Test
  void schemaAutoUpdateOff() throws Exception {
    ownNamespace();
    policy("POST", "isAllowAutoUpdateSchema", false);
    assertFalse(accepts(avro("base")));
    var upload = Map.of("type", "AVRO", "schema", definition("base"), "properties", Map.of());
    rest("POST", "schemas/" + namespace + "/topic/schema", json(upload));
    assertTrue(accepts(avro("base")));
    assertFalse(accepts(avro("defaulted")));
  }
}
