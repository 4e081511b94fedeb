package geminga.compat;

import static geminga.compat.Broker.SERVICE_URL;
import static geminga.compat.Broker.WEB_URL;
import static geminga.compat.Broker.becomes;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.URI;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.common.policies.data.AutoFailoverPolicyData;
import org.apache.pulsar.common.policies.data.AutoFailoverPolicyType;
import org.apache.pulsar.common.policies.data.BookieInfo;
import org.apache.pulsar.common.policies.data.ClusterData;
import org.apache.pulsar.common.policies.data.EntryFilters;
import org.apache.pulsar.common.policies.data.FailureDomain;
import org.apache.pulsar.common.policies.data.NamespaceIsolationData;
import org.apache.pulsar.common.policies.data.ResourceGroup;
import org.apache.pulsar.common.policies.data.ResourceQuota;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Clusters, brokers, configuration, bookies, resource quotas and resource groups. */
class NodeTest extends Operator {
  private static String broker() throws Exception {
    return admin.brokers().getActiveBrokers(CLUSTER).get(0);
  }

  /** Another cluster, which points at this broker so that nothing else is ever called. */
  private String createCluster() throws Exception {
    admin.clusters().createCluster(tenant, ClusterData.builder().serviceUrl(WEB_URL).build());
    return tenant;
  }

  @Test
  void clusters() throws Exception {
    var clusters = admin.clusters();
    String name = createCluster();
    refused(409, this::createCluster);
    var data = ClusterData.builder().serviceUrl(WEB_URL).brokerServiceUrl(SERVICE_URL).build();
    clusters.updateCluster(name, data);
    assertEquals(data, clusters.getCluster(name));
    assertTrue(clusters.getClusters().containsAll(List.of(CLUSTER, name)));
    clusters.updatePeerClusterNames(name, new LinkedHashSet<>(List.of(CLUSTER)));
    assertEquals(Set.of(CLUSTER), clusters.getPeerClusterNames(name));
    refused(412, () -> clusters.updatePeerClusterNames(name, new LinkedHashSet<>(List.of("nowhere"))));
    clusters.deleteCluster(name);
    refused(404, () -> clusters.getCluster(name));
  }

  @Test
  void failureDomains() throws Exception {
    var clusters = admin.clusters();
    var domain = FailureDomain.builder().brokers(Set.of(broker())).build();
    clusters.createFailureDomain(CLUSTER, "left", domain);
    refused(409, () -> clusters.createFailureDomain(CLUSTER, "right", domain));
    assertEquals(domain, clusters.getFailureDomain(CLUSTER, "left"));
    assertEquals(Map.of("left", domain), clusters.getFailureDomains(CLUSTER));
    clusters.deleteFailureDomain(CLUSTER, "left");
    refused(404, () -> clusters.getFailureDomain(CLUSTER, "left"));
  }

  @Test
  void namespaceIsolation() throws Exception {
    var clusters = admin.clusters();
    var failover =
        AutoFailoverPolicyData.builder()
            .policyType(AutoFailoverPolicyType.min_available)
            .parameters(Map.of("min_limit", "1", "usage_threshold", "80"));
    var policy =
        NamespaceIsolationData.builder()
            .namespaces(List.of(tenant + "/.*"))
            .primary(List.of(".*"))
            .secondary(List.of())
            .autoFailoverPolicy(failover.build())
            .build();
    clusters.createNamespaceIsolationPolicy(CLUSTER, tenant, policy);
    var read = clusters.getNamespaceIsolationPolicy(CLUSTER, tenant);
    assertEquals(policy.getNamespaces(), read.getNamespaces());
    assertEquals(policy.getAutoFailoverPolicy(), read.getAutoFailoverPolicy());
    var ofBroker = clusters.getBrokerWithNamespaceIsolationPolicy(CLUSTER, broker());
    assertEquals(policy.getNamespaces(), ofBroker.getNamespaceRegex());
    assertTrue(ofBroker.isPrimary());
    assertEquals(Broker.BROKERS.size(), clusters.getBrokersWithNamespaceIsolationPolicy(CLUSTER).size());
    clusters.deleteNamespaceIsolationPolicy(CLUSTER, tenant);
    assertEquals(Map.of(), clusters.getNamespaceIsolationPolicies(CLUSTER));
  }

  @Test
  void brokers() throws Exception {
    var brokers = admin.brokers();
    brokers.healthcheck();
    brokers.backlogQuotaCheck();
    var active = brokers.getActiveBrokers();
    assertEquals(Broker.BROKERS.size(), active.size());
    assertTrue(active.stream().anyMatch(it -> it.endsWith(":" + URI.create(WEB_URL).getPort())));
    assertTrue(active.contains(brokers.getLeaderBroker().getBrokerId()));
    assertTrue(brokers.getVersion().matches("\\d+\\.\\d+\\.\\d+.*"), brokers.getVersion());
    assertNotNull(brokers.getInternalConfigurationData().getMetadataStoreUrl());
    createSubscribed();
    String bundle = namespace + "/" + admin.lookups().getBundleRange(topic);
    assertTrue(brokers.getOwnedNamespaces(CLUSTER, Broker.owner(topic)).get(bundle).is_active);
  }

  @Test
  void dynamicConfigurationTakesEffect() throws Exception {
    var brokers = admin.brokers();
    String key = "allowAutoTopicCreation";
    assertTrue(brokers.getDynamicConfigurationNames().contains(key));
    refused(412, () -> brokers.updateDynamicConfiguration("clusterName", "other"));
    refused(412, () -> brokers.updateDynamicConfiguration("noSuchSetting", "1"));
    brokers.updateDynamicConfiguration(key, "false");
    try {
      assertEquals("false", brokers.getAllDynamicConfigurations().get(key));
      becomes("false", () -> brokers.getRuntimeConfigurations().get(key));
      assertThrows(PulsarClientException.class, () -> producer().create());
    } finally {
      brokers.deleteDynamicConfiguration(key);
    }
    assertFalse(brokers.getAllDynamicConfigurations().containsKey(key));
    becomes("true", () -> brokers.getRuntimeConfigurations().get(key));
    publish(producer(), List.of("m0"));
  }

  @Test
  void bookies() throws Exception {
    var bookies = admin.bookies();
    String bookie = bookies.getBookies().getBookies().get(0).getBookieId();
    var info = BookieInfo.builder().rack("/left").hostname("localhost").build();
    bookies.updateBookieRackInfo(bookie, "default", info);
    assertEquals(info, bookies.getBookieRackInfo(bookie));
    assertEquals(Map.of(bookie, info), bookies.getBookiesRackInfo().get("default"));
    bookies.deleteBookieRackInfo(bookie);
    refused(404, () -> bookies.getBookieRackInfo(bookie));
  }

  @Test
  void resourceQuotas() throws Exception {
    var quotas = admin.resourceQuotas();
    var usual = quotas.getDefaultResourceQuota();
    var quota = new ResourceQuota();
    quota.setMsgRateIn(10);
    quota.setMsgRateOut(20);
    quota.setBandwidthIn(10_000);
    quota.setBandwidthOut(20_000);
    quota.setMemory(100);
    quota.setDynamic(false);
    String bundle = "0x00000000_0x40000000";
    quotas.setNamespaceBundleResourceQuota(namespace, bundle, quota);
    assertEquals(quota, quotas.getNamespaceBundleResourceQuota(namespace, bundle));
    quotas.resetNamespaceBundleResourceQuota(namespace, bundle);
    assertEquals(usual, quotas.getNamespaceBundleResourceQuota(namespace, bundle));
    quotas.setDefaultResourceQuota(quota);
    assertEquals(quota, quotas.getDefaultResourceQuota());
    quotas.setDefaultResourceQuota(usual);
  }

  @Test
  void resourceGroups() throws Exception {
    var groups = admin.resourcegroups();
    var group = new ResourceGroup();
    group.setPublishRateInMsgs(100);
    groups.createResourceGroup(tenant, group);
    var change = new ResourceGroup();
    change.setDispatchRateInBytes(1L << 33);
    groups.updateResourceGroup(tenant, change);
    assertEquals(100, groups.getResourceGroup(tenant).getPublishRateInMsgs());
    assertEquals(1L << 33, groups.getResourceGroup(tenant).getDispatchRateInBytes());
    assertTrue(groups.getResourceGroups().contains(tenant));
    namespaces.setNamespaceResourceGroup(namespace, tenant);
    refused(412, () -> groups.deleteResourceGroup(tenant));
    namespaces.removeNamespaceResourceGroup(namespace);
    groups.deleteResourceGroup(tenant);
    refused(404, () -> groups.getResourceGroup(tenant));
  }

  @Test
  @Tag(Broker.UNLIKE_PULSAR)
  void whatNeedsAJvmIsRefusedWithAReason() throws Exception {
    createSubscribed();
    assertAll(
        () -> refused(501, () -> admin.brokerStats().getMBeans()),
        () -> refused(501, () -> admin.brokerStats().getAllocatorStats("default")),
        () -> refused(501, () -> namespaces.setNamespaceEntryFilters(namespace, new EntryFilters("jms"))),
        () -> refused(501, () -> admin.topicPolicies().setEntryFiltersPerTopic(topic, new EntryFilters("jms"))),
        () -> refused(501, () -> topics.setShadowTopics(topic, List.of(topic + "-shadow"))));
  }
}
