package geminga.compat;

import static geminga.compat.Broker.becomes;
import static geminga.compat.Broker.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.zip.CRC32;
import org.apache.pulsar.client.admin.GrantTopicPermissionOptions;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.admin.RevokeTopicPermissionOptions;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.naming.TopicDomain;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.TenantInfo;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The lives of tenants, namespaces, bundles, topics and grants. */
class ResourcesTest extends Operator {
  private static final Set<AuthAction> BOTH = Set.of(AuthAction.produce, AuthAction.consume);

  @Test
  void tenants() throws Exception {
    var tenants = admin.tenants();
    var info = TenantInfo.builder().adminRoles(Set.of("boss")).allowedClusters(Set.of(CLUSTER)).build();
    refused(409, () -> tenants.createTenant(tenant, info));
    tenants.updateTenant(tenant, info);
    assertEquals(info, tenants.getTenantInfo(tenant));
    assertTrue(tenants.getTenants().contains(tenant));
    var lost = TenantInfo.builder().allowedClusters(Set.of("nowhere")).build();
    refused(412, () -> tenants.createTenant(tenant + "-lost", lost));
    refused(409, () -> tenants.deleteTenant(tenant));
    namespaces.deleteNamespace(namespace);
    tenants.deleteTenant(tenant);
    refused(404, () -> tenants.getTenantInfo(tenant));
  }

  @Test
  void forceDeletesANamespaceAndATenantWithAllInThem() throws Exception {
    createSubscribed();
    publish(batchingProducer(), numbered(0, 10));
    refused(409, () -> namespaces.deleteNamespace(namespace));
    namespaces.deleteNamespace(namespace, true);
    assertEquals(List.of(), namespaces.getNamespaces(tenant));
    namespaces.createNamespace(namespace);
    createSubscribed();
    expectBacklog(List.of());
    admin.tenants().deleteTenant(tenant, true);
    refused(404, () -> namespaces.getPolicies(namespace));
  }

  @Test
  void namespaceProperties() throws Exception {
    namespaces.setProperties(namespace, Map.of("a", "1", "b", "2"));
    namespaces.setProperty(namespace, "c", "3");
    assertEquals("3", namespaces.getProperty(namespace, "c"));
    assertEquals("1", namespaces.removeProperty(namespace, "a"));
    assertEquals(Map.of("b", "2", "c", "3"), namespaces.getProperties(namespace));
    namespaces.clearProperties(namespace);
    assertEquals(Map.of(), namespaces.getProperties(namespace));
  }

  @Test
  void topicsHashIntoBundlesThatSplit() throws Exception {
    var boundaries = List.of("0x00000000", "0x40000000", "0x80000000", "0xc0000000", "0xffffffff");
    assertEquals(boundaries, namespaces.getBundles(namespace).getBoundaries());
    createSubscribed();
    var checksum = new CRC32();
    checksum.update(topic.getBytes(UTF_8));
    int index = (int) (checksum.getValue() >> 30);
    String bundle = boundaries.get(index) + "_" + boundaries.get(index + 1);
    assertEquals(bundle, admin.lookups().getBundleRange(topic));
    var positions = namespaces.getTopicHashPositions(namespace, bundle, List.of(topic));
    assertEquals(Map.of(topic, checksum.getValue()), positions.getTopicHashPositions());

    publish(producer(), numbered(0, 2));
    namespaces.clearNamespaceBundleBacklog(namespace, bundle);
    awaitBacklog(0);
    namespaces.unloadNamespaceBundle(namespace, bundle);
    publish(producer(), numbered(2, 4));
    namespaces.splitNamespaceBundle(namespace, bundle, false, null);
    becomes(5, () -> namespaces.getBundles(namespace).getNumBundles());
    namespaces.unload(namespace);
    expectBacklog(numbered(2, 4));
  }

  @ParameterizedTest
  @EnumSource(names = {"persistent", "non_persistent"})
  void partitionedTopics(TopicDomain domain) throws Exception {
    topic = domain.value() + "://" + namespace + "/topic";
    topics.createPartitionedTopic(topic, 2);
    refused(409, () -> topics.createPartitionedTopic(topic, 2));
    assertEquals(List.of(topic), topics.getPartitionedTopicList(namespace));
    refused(422, () -> topics.updatePartitionedTopic(topic, 1));
    topics.updatePartitionedTopic(topic, 3);
    assertEquals(3, topics.getPartitionedTopicMetadata(topic).partitions);
    Broker.assertIsABroker(admin.lookups().lookupPartitionedTopic(topic).get(partition(2)));
    topics.deletePartitionedTopic(topic);
    assertEquals(List.of(), topics.getPartitionedTopicList(namespace));
    refused(404, () -> topics.deletePartitionedTopic(topic));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 2})
  void topicProperties(int partitions) throws Exception {
    if (partitions == 0) {
      topics.createNonPartitionedTopic(topic, Map.of("a", "1"));
    } else {
      topics.createPartitionedTopic(topic, partitions, Map.of("a", "1"));
    }
    topics.updateProperties(topic, Map.of("b", "2"));
    assertEquals(Map.of("a", "1", "b", "2"), topics.getProperties(topic));
    topics.removeProperties(topic, "a");
    assertEquals(Map.of("b", "2"), topics.getProperties(topic));
  }

  @Test
  void aTopicMayHaveAnAwkwardName() throws Exception {
    topic += " a+b:é";
    createSubscribed();
    assertEquals(List.of(topic), topics.getList(namespace));
    publish(producer(), numbered(0, 1));
    awaitBacklog(1);
    topics.delete(topic);
    assertEquals(List.of(), topics.getList(namespace));
  }

  @Test
  void termination() throws Exception {
    createSubscribed();
    var last = publish(producer(), numbered(0, 2)).get(1);
    assertEquals(position(last), position(topics.terminateTopic(topic)));
    assertThrows(PulsarClientException.TopicTerminatedException.class, () -> producer().create());

    topic += "-wide";
    topics.createPartitionedTopic(topic, 2);
    last = publish(producer().topic(partition(1)), numbered(0, 2)).get(1);
    refused(405, () -> topics.terminateTopic(topic));
    assertEquals(position(last), position(topics.terminatePartitionedTopic(topic).get(1)));
  }

  @Test
  void compaction() throws Exception {
    createSubscribed();
    var producer = closeLater(producer().create());
    for (String text : numbered(0, 3)) {
      producer.newMessage().key("k").value(text.getBytes(UTF_8)).send();
    }
    assertEquals(LongRunningProcessStatus.Status.NOT_RUN, topics.compactionStatus(topic).status);
    topics.triggerCompaction(topic);
    becomes(LongRunningProcessStatus.Status.SUCCESS, () -> topics.compactionStatus(topic).status);
    assertEquals(1, topics.getInternalStats(topic).compactedLedger.entries);
    expect(closeLater(consumer().readCompacted(true).subscribe()), List.of("m2"));
  }

  @Test
  void trimDropsConsumedLedgers() throws Exception {
    createSubscribed();
    publish(producer(), numbered(0, 2));
    topics.unload(topic);
    publish(producer(), numbered(2, 4));
    topics.skipMessages(topic, SUBSCRIPTION, 3);
    topics.trimTopic(topic);
    becomes(2L, () -> topics.getInternalStats(topic).numberOfEntries);
    expectBacklog(numbered(3, 4));
  }

  @Test
  void grants() throws Exception {
    createSubscribed();
    namespaces.grantPermissionOnNamespace(namespace, "wide", BOTH);
    topics.grantPermission(topic, "narrow", Set.of(AuthAction.consume));
    namespaces.grantPermissionOnSubscription(namespace, SUBSCRIPTION, Set.of("narrow"));
    assertEquals(Map.of("wide", BOTH), namespaces.getPermissions(namespace));
    assertEquals(Map.of("wide", BOTH, "narrow", Set.of(AuthAction.consume)), topics.getPermissions(topic));
    assertEquals(Map.of(SUBSCRIPTION, Set.of("narrow")), namespaces.getPermissionOnSubscription(namespace));
    assertEquals(Map.of("wide", BOTH), namespaces.getPolicies(namespace).auth_policies.getNamespaceAuthentication());

    namespaces.revokePermissionOnSubscription(namespace, SUBSCRIPTION, "narrow");
    topics.revokePermissions(topic, "narrow");
    namespaces.revokePermissionsOnNamespace(namespace, "wide");
    assertEquals(Map.of(), topics.getPermissions(topic));
    assertEquals(Map.of(), namespaces.getPermissionOnSubscription(namespace));
  }

  @Test
  void grantsOnManyTopicsAtOnce() throws Exception {
    createSubscribed();
    var grant = GrantTopicPermissionOptions.builder().topic(topic).role("app").actions(BOTH).build();
    namespaces.grantPermissionOnTopics(List.of(grant));
    assertEquals(Map.of("app", BOTH), topics.getPermissions(topic));
    namespaces.revokePermissionOnTopics(
        List.of(RevokeTopicPermissionOptions.builder().topic(topic).role("app").build()));
    assertEquals(Map.of(), topics.getPermissions(topic));
  }

  private static SchemaInfo avro(String fields) {
    String definition = "{\"type\":\"record\",\"name\":\"R\",\"fields\":[" + fields + "]}";
    return SchemaInfo.builder().type(SchemaType.AVRO).schema(definition.getBytes(UTF_8)).properties(Map.of()).build();
  }

  @Test
  void schemas() throws Exception {
    var schemas = admin.schemas();
    var first = avro("{\"name\":\"a\",\"type\":\"int\"}");
    var second = avro("{\"name\":\"a\",\"type\":\"int\"},{\"name\":\"b\",\"type\":\"int\",\"default\":1}");
    createSubscribed();
    refused(404, () -> schemas.getSchemaInfo(topic));
    schemas.createSchema(topic, first);
    assertTrue(schemas.testCompatibility(topic, second).isCompatibility());
    schemas.createSchema(topic, second);
    refused(409, () -> schemas.createSchema(topic, avro("{\"name\":\"a\",\"type\":\"string\"}")));
    refused(422, () -> schemas.createSchema(topic, avro("{}")));

    assertEquals(1, schemas.getSchemaInfoWithVersion(topic).getVersion());
    assertEquals(first.getSchemaDefinition(), schemas.getSchemaInfo(topic, 0).getSchemaDefinition());
    assertEquals(0, schemas.getVersionBySchema(topic, first));
    assertEquals(2, schemas.getAllSchemas(topic).size());
    assertEquals(1, schemas.getSchemaMetadata(topic).getInfo().getVersion());
    schemas.deleteSchema(topic);
    refused(404, () -> schemas.getSchemaInfo(topic));
  }

  @Test
  void aKeyValueSchemaReadsBack() throws Exception {
    var schema = Schema.KeyValue(Schema.STRING, Schema.INT32, KeyValueEncodingType.SEPARATED).getSchemaInfo();
    admin.schemas().createSchema(topic, schema);
    assertEquals(SchemaType.KEY_VALUE, admin.schemas().getSchemaInfo(topic).getType());
    assertEquals("SEPARATED", admin.schemas().getSchemaInfo(topic).getProperties().get("kv.encoding.type"));
  }
}
