package geminga.compat;

import static geminga.compat.Broker.SERVICE_URL;
import static geminga.compat.Broker.WEB_URL;
import static geminga.compat.Broker.becomes;
import static geminga.compat.Broker.http;
import static geminga.compat.Broker.numbered;
import static geminga.compat.Broker.sorted;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.HOURS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.BacklogQuota.RetentionPolicy;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.DispatchRate;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.TenantInfo;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The calls of pulsar-manager, in its order: its server uses this admin client, and its pages plain REST. */
@Timeout(400)
class PulsarManagerTest {
  private static final String CLUSTER = "standalone";
  private static final String SUBSCRIPTION = "sub";

  private static PulsarAdmin admin;
  private static PulsarClient client;

  private String tenant;
  private String namespace;
  private String topic;

  @BeforeAll
  static void connect() throws Exception {
    admin = PulsarAdmin.builder().serviceHttpUrl(WEB_URL).build();
    client = PulsarClient.builder().serviceUrl(SERVICE_URL).build();
  }

  @AfterAll
  static void close() throws Exception {
    client.close();
    admin.close();
  }

  @BeforeEach
  void open(TestInfo test) throws Exception {
    tenant = Broker.uniqueName(test);
    namespace = tenant + "/ns";
    topic = "persistent://" + namespace + "/topic";
    admin.tenants().createTenant(tenant, new TenantInfo(Set.of("boss"), Set.of(CLUSTER)));
    admin.namespaces().createNamespace(namespace);
    admin.topics().createNonPartitionedTopic(topic);
    admin.topics().createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
  }

  private void publish(boolean batched, CompressionType codec) throws Exception {
    var builder = client.newProducer().topic(topic).compressionType(codec).enableBatching(batched);
    try (var producer = builder.batchingMaxPublishDelay(1, HOURS).create()) {
      for (String text : numbered(0, 3)) {
        producer.newMessage().property("MiXed", text).value(text.getBytes(UTF_8)).sendAsync();
      }
      producer.flush();
    }
  }

  /** The collector asks each broker, by its name in the cluster's list, for its topics. */
  private JsonNode collect() throws Exception {
    assertTrue(admin.clusters().getClusters().contains(CLUSTER));
    Broker.call("GET", admin.clusters().getCluster(CLUSTER).getServiceUrl() + "/admin/v2/clusters", "");
    assertEquals(Map.of(), admin.clusters().getFailureDomains(CLUSTER));
    String broker = Broker.owner(topic);
    assertTrue(admin.brokers().getActiveBrokers(CLUSTER).contains(broker));
    var namespaces = Broker.call("GET", "http://" + broker + "/admin/v2/broker-stats/topics", "");
    return namespaces.path(namespace).path(admin.lookups().getBundleRange(topic)).path("persistent").path(topic);
  }

  private static void assertHas(JsonNode object, String names) {
    for (String name : names.split(" ")) {
      assertTrue(object.hasNonNull(name), () -> name + " is not in " + object);
    }
  }

  @Test
  void theCollectorFindsEveryFieldThatItStores() throws Exception {
    try (var producer = client.newProducer().topic(topic).producerName("writer").create();
        var consumer = client.newConsumer().topic(topic).subscriptionName(SUBSCRIPTION).subscribe()) {
      producer.send(new byte[100]);
      becomes(1, () -> collect().at("/subscriptions/sub/msgBacklog").asInt());
      var stats = collect();
      assertHas(stats, "msgRateIn msgRateOut msgThroughputIn msgThroughputOut averageMsgSize replication");
      assertTrue(stats.required("storageSize").asInt() > 100);
      assertTrue(stats.required("publishers").isArray());
      var subscription = stats.at("/subscriptions/sub");
      assertHas(subscription, "msgRateOut msgThroughputOut msgRateRedeliver msgRateExpired type");
      assertHas(subscription, "numberOfEntriesSinceFirstNotAckedMessage totalNonContiguousDeletedMessagesRange");
      var reader = subscription.at("/consumers/0");
      assertEquals(consumer.getConsumerName(), reader.required("consumerName").asText());
      assertHas(reader, "msgRateOut msgThroughputOut msgRateRedeliver availablePermits address connectedSince");
    }
  }

  @Test
  void tenantNamespaceAndTopicLists() throws Exception {
    String wide = topic + "-wide";
    admin.topics().createPartitionedTopic(wide, 2);
    assertTrue(admin.tenants().getTenants().contains(tenant));
    assertEquals(Set.of("boss"), admin.tenants().getTenantInfo(tenant).getAdminRoles());
    assertEquals(List.of(namespace), admin.namespaces().getNamespaces(tenant));
    assertEquals(List.of(wide), admin.topics().getPartitionedTopicList(namespace));
    var names = List.of(topic, wide + "-partition-0", wide + "-partition-1");
    assertEquals(names, sorted(admin.topics().getList(namespace)));
    assertEquals(2, admin.topics().getPartitionedTopicMetadata(wide).partitions);
    assertEquals(2, admin.topics().getPartitionedStats(wide, true).partitions.size());
  }

  @Test
  void namespacePage() throws Exception {
    String path = "/admin/v2/namespaces/" + namespace;
    assertHas(http("GET", path, ""), "bundles backlog_quota_map auth_policies replication_clusters");
    admin.namespaces().setBacklogQuota(namespace, new BacklogQuota(5000, RetentionPolicy.producer_exception));
    admin.namespaces().setRetention(namespace, new RetentionPolicies(60, 100));
    admin.namespaces().setNamespaceMessageTTL(namespace, 600);
    admin.namespaces().setDispatchRate(namespace, new DispatchRate(100, 5000, 1));
    admin.namespaces().grantPermissionOnNamespace(namespace, "app", Set.of(AuthAction.consume));

    var page = http("GET", path, "");
    assertEquals(5000, page.at("/backlog_quota_map/destination_storage/limit").asInt());
    assertEquals(100, page.at("/retention_policies/retentionSizeInMB").asInt());
    assertEquals(600, page.required("message_ttl_in_seconds").asInt());
    assertEquals(100, page.at("/topicDispatchRate/standalone/dispatchThrottlingRateInMsg").asInt());
    assertEquals("consume", page.at("/auth_policies/namespace_auth/app/0").asText());
    assertEquals(page.at("/bundles/numBundles").asInt() + 1, page.at("/bundles/boundaries").size());
    assertEquals(new RetentionPolicies(60, 100), admin.namespaces().getPolicies(namespace).retention_policies);
  }

  @Test
  void topicAndSubscriptionPages() throws Exception {
    var topics = admin.topics();
    publish(false, CompressionType.NONE);
    Broker.assertIsABroker(admin.lookups().lookupTopic(topic));
    assertEquals(3, topics.getStats(topic).subscriptions.get(SUBSCRIPTION).msgBacklog);
    assertEquals(3, topics.getInternalStats(topic).numberOfEntries);
    assertEquals(LongRunningProcessStatus.Status.NOT_RUN, topics.compactionStatus(topic).status);
    assertEquals("NOT_RUN", Broker.admin("GET", topic, "offload", "").required("status").asText());
    assertEquals(Map.of(), topics.getPermissions(topic));
    topics.skipMessages(topic, SUBSCRIPTION, 1);
    Broker.awaitBacklog(topic, SUBSCRIPTION, 2);
    topics.skipAllMessages(topic, SUBSCRIPTION);
    Broker.awaitBacklog(topic, SUBSCRIPTION, 0);
    topics.resetCursor(topic, SUBSCRIPTION, 1);
    Broker.awaitBacklog(topic, SUBSCRIPTION, 3);
    topics.unload(topic);
    topics.deleteSubscription(topic, SUBSCRIPTION);
    topics.delete(topic);
    assertEquals(List.of(), topics.getList(namespace));
  }

  @ParameterizedTest
  @EnumSource
  void peekedBatches(CompressionType codec) throws Exception {
    publish(true, codec);
    var peeked = admin.topics().peekMessages(topic, SUBSCRIPTION, 3);
    assertEquals(numbered(0, 3), peeked.stream().map(message -> new String(message.getData(), UTF_8)).toList());
    assertEquals("m2", peeked.get(2).getProperty("MiXed"));
  }

  /** This client reads a header for each property, and minds the case of its name. Pulsar 4 sends none. */
  @Test
  @Tag(Broker.UNLIKE_PULSAR)
  void peekedProperties() throws Exception {
    publish(false, CompressionType.LZ4);
    var message = admin.topics().peekMessages(topic, SUBSCRIPTION, 1).get(0);
    assertEquals("m0", new String(message.getData(), UTF_8));
    assertEquals("m0", message.getProperty("MiXed"));
  }

  @Test
  void brokerAndBookiePages() throws Exception {
    String broker = Broker.owner(topic);
    assertTrue(admin.brokers().getActiveBrokers(CLUSTER).contains(broker));
    admin.brokers().healthcheck();
    String bundle = namespace + "/" + admin.lookups().getBundleRange(topic);
    assertTrue(admin.brokers().getOwnedNamespaces(CLUSTER, broker).containsKey(bundle));
    assertEquals(CLUSTER, admin.brokers().getRuntimeConfigurations().get("clusterName"));
    assertTrue(http("GET", "/admin/v2/broker-stats/metrics", "").isArray());
    assertTrue(http("GET", "/admin/v2/bookies/racks-info", "").isObject());
    assertHas(http("GET", "/admin/v2/bookies/all", "").at("/bookies/0"), "bookieId");
  }
}
