package geminga.compat;

import static geminga.compat.Broker.PATIENCE_SECONDS;
import static geminga.compat.Broker.becomes;
import static geminga.compat.Broker.numbered;
import static geminga.compat.Broker.sorted;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.admin.ListNamespaceTopicsOptions;
import org.apache.pulsar.client.admin.ListTopicsOptions;
import org.apache.pulsar.client.admin.Mode;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.SubscriptionMode;
import org.apache.pulsar.common.naming.TopicDomain;
import org.junit.jupiter.api.Test;

/** The calls behind Dekaf's pages, in its order. Its policy editors make those of PoliciesTest. */
class DekafTest extends Operator {
  private static final ListTopicsOptions WITH_SYSTEM = ListTopicsOptions.builder().includeSystemTopic(true).build();

  /** Pulsar has topics of its own in each namespace. */
  private static List<String> ours(List<String> names) {
    return sorted(names.stream().filter(name -> !name.contains("/__")).toList());
  }

  @Test
  void instancePage() throws Exception {
    assertEquals("ok", Broker.text("/admin/v2/brokers/health?topicVersion=V2"));
    assertFalse(admin.brokers().getVersion().isBlank());
    assertTrue(admin.clusters().getClusters().contains(CLUSTER));
    assertNotNull(admin.clusters().getCluster(CLUSTER).getBrokerServiceUrl());
    var running = admin.brokers().getRuntimeConfigurations();
    assertEquals(CLUSTER, running.get("clusterName"));
    assertTrue(admin.brokers().getDynamicConfigurationNames().stream().anyMatch(running::containsKey));
    assertNotNull(admin.brokers().getAllDynamicConfigurations());
    assertNotNull(admin.brokers().getInternalConfigurationData());
    assertNotNull(admin.resourcegroups().getResourceGroups());
  }

  @Test
  void metricsByNamespace() throws Exception {
    createSubscribed();
    publish(closeLater(producer().create()), numbered(0, 3));
    var owner = closeLater(PulsarAdmin.builder().serviceHttpUrl("http://" + Broker.owner(topic)).build());
    becomes(
        3,
        () -> {
          for (var row : new ObjectMapper().readTree(owner.brokerStats().getMetrics())) {
            if (row.at("/dimensions/namespace").asText().equals(namespace) && row.get("metrics").has("brk_in_rate")) {
              return row.at("/metrics/brk_msg_backlog").asInt();
            }
          }
          return null;
        });
  }

  @Test
  void navigationTreeAndTopicList() throws Exception {
    String plain = topic + "-plain";
    String fleeting = "non-" + plain;
    topics.createPartitionedTopic(topic, 2, Map.of("team", "a"));
    topics.createNonPartitionedTopic(plain, Map.of());
    closeLater(producer().topic(fleeting).create());

    assertTrue(admin.tenants().getTenants().contains(tenant));
    assertEquals(Set.of(CLUSTER), admin.tenants().getTenantInfo(tenant).getAllowedClusters());
    assertEquals(List.of(namespace), namespaces.getNamespaces(tenant));
    assertEquals(4, namespaces.getBundles(namespace).getNumBundles());
    var persistent = List.of(partition(0), partition(1), plain);
    assertEquals(persistent, ours(topics.getList(namespace, TopicDomain.persistent, WITH_SYSTEM)));
    assertEquals(List.of(fleeting), ours(topics.getList(namespace, TopicDomain.non_persistent, WITH_SYSTEM)));
    assertEquals(List.of(topic), ours(topics.getPartitionedTopicList(namespace, WITH_SYSTEM)));
    assertEquals(0, topics.getStats(plain, true, true, true).getBacklogSize());
    assertEquals(1, topics.getStats(fleeting, true, true, true).getPublishers().size());
    assertEquals(2, topics.getPartitionedStats(topic, true, true, true, true).getPartitions().size());
    assertEquals(Map.of("team", "a"), topics.getProperties(topic));

    // It learns whether a topic exists, and how many of its partitions do, in this way.
    refused(404, () -> topics.getPartitionedTopicMetadata(topic + "-missing"));
    assertEquals(0, topics.getPartitionedTopicMetadata(plain).partitions);
    var all = ListNamespaceTopicsOptions.builder().includeSystemTopic(true).mode(Mode.ALL).build();
    assertEquals(List.of(fleeting, partition(0), partition(1), plain), ours(namespaces.getTopics(namespace, all)));
  }

  @Test
  void partitionsAreAddedAndRepaired() throws Exception {
    topics.createPartitionedTopic(topic, 2, Map.of());
    topics.updatePartitionedTopic(topic, 3, false, true);
    topics.createMissedPartitions(topic);
    assertEquals(List.of(partition(0), partition(1), partition(2)), ours(topics.getList(namespace)));
    assertEquals(3, topics.getPartitionedInternalStats(topic).metadata.partitions);
  }

  @Test
  void aSessionStartsFromTheNthMessage() throws Exception {
    createSubscribed();
    publish(producer(), numbered(0, 5));
    refused(404, () -> admin.schemas().getSchemaInfoWithVersion(topic));
    assertEquals(Map.of(), topics.getSubscriptionProperties(topic, SUBSCRIPTION));
    refused(404, () -> topics.getSubscriptionProperties(topic, "missing"));
    var session = consumer().subscriptionName("session").subscriptionMode(SubscriptionMode.NonDurable);
    var consumer = closeLater(session.subscribe());
    consumer.seek(topics.examineMessage(topic, "latest", 3).getMessageId());
    var first = text(consumer.receive(PATIENCE_SECONDS, SECONDS));
    assertTrue(numbered(2, 4).contains(first), first);
    assertFalse(topics.getStats(topic).getSubscriptions().get("session").isDurable());
  }

  @Test
  void deletionTellsTheKindsApartByLookup() throws Exception {
    createSubscribed();
    assertThrows(PulsarAdminException.class, () -> admin.lookups().lookupPartitionedTopic(topic));
    Broker.assertIsABroker(admin.lookups().lookupTopic(topic));
    topics.delete(topic, true);
    topics.createPartitionedTopic(topic, 2);
    assertEquals(2, admin.lookups().lookupPartitionedTopic(topic).size());
    topics.deletePartitionedTopic(topic, true);
    assertEquals(List.of(), ours(topics.getList(namespace)));
  }
}
