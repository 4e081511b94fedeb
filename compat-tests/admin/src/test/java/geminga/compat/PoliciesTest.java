package geminga.compat;

import static geminga.compat.Broker.WEB_URL;
import static geminga.compat.Broker.becomes;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.apache.pulsar.client.admin.TopicPolicies;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.AutoSubscriptionCreationOverride;
import org.apache.pulsar.common.policies.data.AutoTopicCreationOverride;
import org.apache.pulsar.common.policies.data.BacklogQuota.BacklogQuotaType;
import org.apache.pulsar.common.policies.data.BacklogQuota.RetentionPolicy;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.BookieAffinityGroupData;
import org.apache.pulsar.common.policies.data.DelayedDeliveryPolicies;
import org.apache.pulsar.common.policies.data.DispatchRate;
import org.apache.pulsar.common.policies.data.InactiveTopicDeleteMode;
import org.apache.pulsar.common.policies.data.InactiveTopicPolicies;
import org.apache.pulsar.common.policies.data.OffloadPolicies;
import org.apache.pulsar.common.policies.data.PersistencePolicies;
import org.apache.pulsar.common.policies.data.Policies;
import org.apache.pulsar.common.policies.data.PublishRate;
import org.apache.pulsar.common.policies.data.ResourceGroup;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.SchemaAutoUpdateCompatibilityStrategy;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;
import org.apache.pulsar.common.policies.data.SubscribeRate;
import org.apache.pulsar.common.policies.data.SubscriptionAuthMode;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Every policy is set, read, applied and removed. That each is enforced is for the Rust tests. */
class PoliciesTest extends Operator {
  private static final DispatchRate NO_LIMIT =
      DispatchRate.builder().dispatchThrottlingRateInMsg(0).dispatchThrottlingRateInByte(0).build();

  private TopicPolicies policies;

  @BeforeEach
  void createTopic() throws Exception {
    createSubscribed();
    policies = admin.topicPolicies();
  }

  private static DispatchRate rate(int messages) {
    return DispatchRate.builder()
        .dispatchThrottlingRateInMsg(messages)
        .dispatchThrottlingRateInByte(1L << 33)
        .ratePeriodInSecond(2)
        .build();
  }

  private static DelayedDeliveryPolicies delay(boolean active, long longest) {
    return DelayedDeliveryPolicies.builder().active(active).tickTime(500).maxDeliveryDelayInMillis(longest).build();
  }

  private static BacklogQuota quota(int limit, RetentionPolicy policy) {
    return BacklogQuota.builder().limitSize(limit).limitTime(limit).retentionPolicy(policy).build();
  }

  private static AutoTopicCreationOverride.Builder autoTopic(boolean allowed) {
    return AutoTopicCreationOverride.builder().allowAutoTopicCreation(allowed);
  }

  private static AutoSubscriptionCreationOverride autoSubscription(boolean allowed) {
    return AutoSubscriptionCreationOverride.builder().allowAutoSubscriptionCreation(allowed).build();
  }

  /** Nothing is ever offloaded. The endpoint only keeps a broker that tried from leaving this machine. */
  private static OffloadPolicies offload(String bucket) {
    return OffloadPolicies.builder()
        .managedLedgerOffloadDriver("aws-s3")
        .s3ManagedLedgerOffloadBucket(bucket)
        .s3ManagedLedgerOffloadServiceEndpoint(WEB_URL)
        .build();
  }

  private static String bucket(OffloadPolicies policies) {
    return policies == null ? null : policies.getS3ManagedLedgerOffloadBucket();
  }

  @Test
  void messageTtl() throws Exception {
    new Policy<Integer>(this, 600, 900)
        .onNamespace(
            namespaces::getNamespaceMessageTTL,
            namespaces::setNamespaceMessageTTL,
            namespaces::removeNamespaceMessageTTL)
        .onTopic(policies::getMessageTTL, policies::setMessageTTL, policies::removeMessageTTL)
        .applied(policies::getMessageTTL, 0);
  }

  @Test
  void subscriptionExpirationTime() throws Exception {
    new Policy<Integer>(this, 60, 90)
        .onNamespace(
            namespaces::getSubscriptionExpirationTime,
            namespaces::setSubscriptionExpirationTime,
            namespaces::removeSubscriptionExpirationTime)
        .onTopic(
            policies::getSubscriptionExpirationTime,
            policies::setSubscriptionExpirationTime,
            policies::removeSubscriptionExpirationTime)
        .applied(policies::getSubscriptionExpirationTime, 0);
  }

  @Test
  void retention() throws Exception {
    new Policy<RetentionPolicies>(this, new RetentionPolicies(60, 100), new RetentionPolicies(-1, -1))
        .onNamespace(namespaces::getRetention, namespaces::setRetention, namespaces::removeRetention)
        .onTopic(policies::getRetention, policies::setRetention, policies::removeRetention)
        .applied(policies::getRetention, new RetentionPolicies(0, 0));
  }

  @Test
  void maxProducers() throws Exception {
    new Policy<Integer>(this, 3, 0)
        .onNamespace(
            namespaces::getMaxProducersPerTopic,
            namespaces::setMaxProducersPerTopic,
            namespaces::removeMaxProducersPerTopic)
        .onTopic(policies::getMaxProducers, policies::setMaxProducers, policies::removeMaxProducers)
        .applied(policies::getMaxProducers, 0);
  }

  @Test
  void maxConsumers() throws Exception {
    new Policy<Integer>(this, 3, 4)
        .onNamespace(
            namespaces::getMaxConsumersPerTopic,
            namespaces::setMaxConsumersPerTopic,
            namespaces::removeMaxConsumersPerTopic)
        .onTopic(policies::getMaxConsumers, policies::setMaxConsumers, policies::removeMaxConsumers)
        .applied(policies::getMaxConsumers, 0);
  }

  @Test
  void maxConsumersPerSubscription() throws Exception {
    new Policy<Integer>(this, 3, 0)
        .onNamespace(
            namespaces::getMaxConsumersPerSubscription,
            namespaces::setMaxConsumersPerSubscription,
            namespaces::removeMaxConsumersPerSubscription)
        .onTopic(
            policies::getMaxConsumersPerSubscription,
            policies::setMaxConsumersPerSubscription,
            policies::removeMaxConsumersPerSubscription);
  }

  @Test
  void maxSubscriptions() throws Exception {
    new Policy<Integer>(this, 3, 4)
        .onNamespace(
            namespaces::getMaxSubscriptionsPerTopic,
            namespaces::setMaxSubscriptionsPerTopic,
            namespaces::removeMaxSubscriptionsPerTopic)
        .onTopic(
            policies::getMaxSubscriptionsPerTopic,
            policies::setMaxSubscriptionsPerTopic,
            policies::removeMaxSubscriptionsPerTopic);
  }

  @Test
  void maxTopics() throws Exception {
    new Policy<Integer>(this, 30, 40)
        .unsetIs(0)
        .onNamespace(
            namespaces::getMaxTopicsPerNamespace,
            namespaces::setMaxTopicsPerNamespace,
            namespaces::removeMaxTopicsPerNamespace);
  }

  @Test
  void maxMessageSize() throws Exception {
    new Policy<Integer>(this, 1000, 2000)
        .onTopic(policies::getMaxMessageSize, policies::setMaxMessageSize, policies::removeMaxMessageSize);
  }

  @Test
  void maxUnackedPerConsumer() throws Exception {
    new Policy<Integer>(this, 30, 0)
        .onNamespace(
            namespaces::getMaxUnackedMessagesPerConsumer,
            namespaces::setMaxUnackedMessagesPerConsumer,
            namespaces::removeMaxUnackedMessagesPerConsumer)
        .onTopic(
            policies::getMaxUnackedMessagesOnConsumer,
            policies::setMaxUnackedMessagesOnConsumer,
            policies::removeMaxUnackedMessagesOnConsumer)
        .applied(policies::getMaxUnackedMessagesOnConsumer, 50_000);
  }

  @Test
  void maxUnackedPerSubscription() throws Exception {
    new Policy<Integer>(this, 30, 40)
        .onNamespace(
            namespaces::getMaxUnackedMessagesPerSubscription,
            namespaces::setMaxUnackedMessagesPerSubscription,
            namespaces::removeMaxUnackedMessagesPerSubscription)
        .onTopic(
            policies::getMaxUnackedMessagesOnSubscription,
            policies::setMaxUnackedMessagesOnSubscription,
            policies::removeMaxUnackedMessagesOnSubscription)
        .applied(policies::getMaxUnackedMessagesOnSubscription, 200_000);
  }

  @Test
  void deduplication() throws Exception {
    new Policy<Boolean>(this, true, false)
        .onNamespace(
            namespaces::getDeduplicationStatus,
            namespaces::setDeduplicationStatus,
            namespaces::removeDeduplicationStatus)
        .onTopic(
            policies::getDeduplicationStatus,
            policies::setDeduplicationStatus,
            policies::removeDeduplicationStatus)
        .applied(policies::getDeduplicationStatus, false);
  }

  @Test
  void deduplicationSnapshotInterval() throws Exception {
    new Policy<Integer>(this, 30, 40)
        .onNamespace(
            namespaces::getDeduplicationSnapshotInterval,
            namespaces::setDeduplicationSnapshotInterval,
            namespaces::removeDeduplicationSnapshotInterval)
        .onTopic(
            policies::getDeduplicationSnapshotInterval,
            policies::setDeduplicationSnapshotInterval,
            policies::removeDeduplicationSnapshotInterval);
  }

  @Test
  void compactionThreshold() throws Exception {
    new Policy<Long>(this, 1L << 33, 0L)
        .onNamespace(
            namespaces::getCompactionThreshold,
            namespaces::setCompactionThreshold,
            namespaces::removeCompactionThreshold)
        .onTopic(
            policies::getCompactionThreshold,
            policies::setCompactionThreshold,
            policies::removeCompactionThreshold)
        .applied(policies::getCompactionThreshold, 0L);
  }

  @Test
  void persistence() throws Exception {
    new Policy<PersistencePolicies>(this, new PersistencePolicies(1, 1, 1, 5), new PersistencePolicies(1, 1, 1, 0.5))
        .onNamespace(namespaces::getPersistence, namespaces::setPersistence, namespaces::removePersistence)
        .onTopic(policies::getPersistence, policies::setPersistence, policies::removePersistence);
  }

  @Test
  void publishRate() throws Exception {
    new Policy<PublishRate>(this, new PublishRate(100, 1L << 33), new PublishRate(-1, 5000))
        .onNamespace(namespaces::getPublishRate, namespaces::setPublishRate, namespaces::removePublishRate)
        .onTopic(policies::getPublishRate, policies::setPublishRate, policies::removePublishRate);
  }

  @Test
  void dispatchRate() throws Exception {
    new Policy<DispatchRate>(this, rate(100), rate(200))
        .onNamespace(namespaces::getDispatchRate, namespaces::setDispatchRate, namespaces::removeDispatchRate)
        .onTopic(policies::getDispatchRate, policies::setDispatchRate, policies::removeDispatchRate)
        .applied(policies::getDispatchRate, NO_LIMIT);
  }

  @Test
  void subscriptionDispatchRate() throws Exception {
    new Policy<DispatchRate>(this, rate(100), rate(200))
        .onNamespace(
            namespaces::getSubscriptionDispatchRate,
            namespaces::setSubscriptionDispatchRate,
            namespaces::removeSubscriptionDispatchRate)
        .onTopic(
            policies::getSubscriptionDispatchRate,
            policies::setSubscriptionDispatchRate,
            policies::removeSubscriptionDispatchRate)
        .applied(policies::getSubscriptionDispatchRate, NO_LIMIT);
  }

  @Test
  void dispatchRateOfOneSubscription() throws Exception {
    new Policy<DispatchRate>(this, rate(100), rate(200))
        .onTopic(
            name -> policies.getSubscriptionDispatchRate(name, SUBSCRIPTION),
            (name, rate) -> policies.setSubscriptionDispatchRate(name, SUBSCRIPTION, rate),
            name -> policies.removeSubscriptionDispatchRate(name, SUBSCRIPTION));
  }

  @Test
  void replicatorDispatchRate() throws Exception {
    new Policy<DispatchRate>(this, rate(100), rate(200))
        .onNamespace(
            namespaces::getReplicatorDispatchRate,
            namespaces::setReplicatorDispatchRate,
            namespaces::removeReplicatorDispatchRate)
        .onTopic(
            policies::getReplicatorDispatchRate,
            policies::setReplicatorDispatchRate,
            policies::removeReplicatorDispatchRate)
        .applied(policies::getReplicatorDispatchRate, NO_LIMIT);
  }

  @Test
  void subscribeRate() throws Exception {
    new Policy<SubscribeRate>(this, new SubscribeRate(10, 60), new SubscribeRate(20, 5))
        .onNamespace(namespaces::getSubscribeRate, namespaces::setSubscribeRate, namespaces::removeSubscribeRate)
        .onTopic(policies::getSubscribeRate, policies::setSubscribeRate, policies::removeSubscribeRate)
        .applied(policies::getSubscribeRate, new SubscribeRate(0, 30));
  }

  @Test
  void delayedDelivery() throws Exception {
    var ofBroker = policies.getDelayedDeliveryPolicy(topic, true);
    assertTrue(ofBroker.isActive());
    new Policy<DelayedDeliveryPolicies>(this, delay(false, 0), delay(true, 60_000))
        .onNamespace(
            namespaces::getDelayedDelivery,
            namespaces::setDelayedDeliveryMessages,
            namespaces::removeDelayedDeliveryMessages)
        .onTopic(
            policies::getDelayedDeliveryPolicy,
            policies::setDelayedDeliveryPolicy,
            policies::removeDelayedDeliveryPolicy)
        .applied(policies::getDelayedDeliveryPolicy, ofBroker);
  }

  @Test
  void inactiveTopics() throws Exception {
    var ofBroker = policies.getInactiveTopicPolicies(topic, true);
    assertEquals(InactiveTopicDeleteMode.delete_when_no_subscriptions, ofBroker.getInactiveTopicDeleteMode());
    new Policy<InactiveTopicPolicies>(
            this,
            new InactiveTopicPolicies(InactiveTopicDeleteMode.delete_when_subscriptions_caught_up, 600, true),
            new InactiveTopicPolicies(InactiveTopicDeleteMode.delete_when_no_subscriptions, 900, false))
        .onNamespace(
            namespaces::getInactiveTopicPolicies,
            namespaces::setInactiveTopicPolicies,
            namespaces::removeInactiveTopicPolicies)
        .onTopic(
            policies::getInactiveTopicPolicies,
            policies::setInactiveTopicPolicies,
            policies::removeInactiveTopicPolicies)
        .applied(policies::getInactiveTopicPolicies, ofBroker);
  }

  @ParameterizedTest
  @EnumSource
  void backlogQuota(BacklogQuotaType type) throws Exception {
    // In Pulsar this call leaves the broker's quota in the namespace that it asks about.
    String other = "persistent://public/default/" + tenant;
    topics.createNonPartitionedTopic(other);
    var ofBroker = policies.getBacklogQuotaMap(other, true).get(type);
    assertEquals(RetentionPolicy.producer_request_hold, ofBroker.getPolicy());
    new Policy<BacklogQuota>(
            this,
            quota(5000, RetentionPolicy.producer_exception),
            quota(9000, RetentionPolicy.consumer_backlog_eviction))
        .onNamespace(
            name -> namespaces.getBacklogQuotaMap(name).get(type),
            (name, quota) -> namespaces.setBacklogQuota(name, quota, type),
            name -> namespaces.removeBacklogQuota(name, type))
        .onTopic(
            name -> policies.getBacklogQuotaMap(name).get(type),
            (name, quota) -> policies.setBacklogQuota(name, quota, type),
            name -> policies.removeBacklogQuota(name, type))
        .applied((name, applied) -> policies.getBacklogQuotaMap(name, applied).get(type), ofBroker);
  }

  @Test
  void autoTopicCreation() throws Exception {
    new Policy<AutoTopicCreationOverride>(
            this,
            autoTopic(true).topicType("partitioned").defaultNumPartitions(3).build(),
            autoTopic(false).topicType("non-partitioned").build())
        .onNamespace(
            namespaces::getAutoTopicCreation,
            namespaces::setAutoTopicCreation,
            namespaces::removeAutoTopicCreation);
  }

  @Test
  void autoSubscriptionCreation() throws Exception {
    new Policy<AutoSubscriptionCreationOverride>(this, autoSubscription(false), autoSubscription(true))
        .onNamespace(
            namespaces::getAutoSubscriptionCreation,
            namespaces::setAutoSubscriptionCreation,
            namespaces::removeAutoSubscriptionCreation)
        .onTopic(
            name -> policies.getAutoSubscriptionCreation(name, false),
            policies::setAutoSubscriptionCreation,
            policies::removeAutoSubscriptionCreation)
        .applied(policies::getAutoSubscriptionCreation, autoSubscription(true));
  }

  @Test
  void subscriptionTypes() throws Exception {
    new Policy<Set<SubscriptionType>>(
            this,
            Set.of(SubscriptionType.Shared, SubscriptionType.Key_Shared),
            Set.of(SubscriptionType.Exclusive))
        .unsetIs(Set.of())
        .onNamespace(
            namespaces::getSubscriptionTypesEnabled,
            namespaces::setSubscriptionTypesEnabled,
            namespaces::removeSubscriptionTypesEnabled)
        .onTopic(
            name -> Objects.requireNonNullElse(policies.getSubscriptionTypesEnabled(name), Set.of()),
            policies::setSubscriptionTypesEnabled,
            policies::removeSubscriptionTypesEnabled);
  }

  @Test
  void schemaCompatibilityStrategy() throws Exception {
    new Policy<SchemaCompatibilityStrategy>(
            this,
            SchemaCompatibilityStrategy.BACKWARD,
            SchemaCompatibilityStrategy.FORWARD_TRANSITIVE)
        .unsetIs(SchemaCompatibilityStrategy.UNDEFINED)
        .onNamespace(
            namespaces::getSchemaCompatibilityStrategy,
            namespaces::setSchemaCompatibilityStrategy,
            name -> namespaces.setSchemaCompatibilityStrategy(name, SchemaCompatibilityStrategy.UNDEFINED))
        .unsetIs(null)
        .onTopic(
            name -> policies.getSchemaCompatibilityStrategy(name, false),
            policies::setSchemaCompatibilityStrategy,
            policies::removeSchemaCompatibilityStrategy)
        .applied(policies::getSchemaCompatibilityStrategy, SchemaCompatibilityStrategy.FULL);
  }

  @Test
  @SuppressWarnings("deprecation")
  void schemaAutoUpdateStrategy() throws Exception {
    var strategy = SchemaAutoUpdateCompatibilityStrategy.Backward;
    namespaces.setSchemaAutoUpdateCompatibilityStrategy(namespace, strategy);
    assertEquals(strategy, namespaces.getSchemaAutoUpdateCompatibilityStrategy(namespace));
    assertEquals(SchemaCompatibilityStrategy.BACKWARD, policies.getSchemaCompatibilityStrategy(topic, true));
  }

  @Test
  void schemaAutoUpdate() throws Exception {
    new Policy<Boolean>(this, true, false)
        .unsetIs(true)
        .onNamespace(namespaces::getIsAllowAutoUpdateSchema, namespaces::setIsAllowAutoUpdateSchema);
  }

  @Test
  void schemaValidation() throws Exception {
    new Policy<Boolean>(this, false, true)
        .unsetIs(false)
        .onNamespace(namespaces::getSchemaValidationEnforced, namespaces::setSchemaValidationEnforced)
        .onTopic(
            name -> topics.getSchemaValidationEnforced(name, false),
            topics::setSchemaValidationEnforced,
            name -> topics.setSchemaValidationEnforced(name, false));
  }

  @Test
  void encryptionRequired() throws Exception {
    new Policy<Boolean>(this, false, true)
        .unsetIs(false)
        .onNamespace(namespaces::getEncryptionRequiredStatus, namespaces::setEncryptionRequiredStatus);
  }

  @Test
  void subscriptionAuthMode() throws Exception {
    new Policy<SubscriptionAuthMode>(this, SubscriptionAuthMode.None, SubscriptionAuthMode.Prefix)
        .unsetIs(SubscriptionAuthMode.None)
        .onNamespace(namespaces::getSubscriptionAuthMode, namespaces::setSubscriptionAuthMode);
  }

  @Test
  void offloadThreshold() throws Exception {
    new Policy<Long>(this, 1L << 33, 0L)
        .unsetIs(-1L)
        .onNamespace(namespaces::getOffloadThreshold, namespaces::setOffloadThreshold);
  }

  @Test
  void offloadThresholdInSeconds() throws Exception {
    new Policy<Long>(this, 60L, 0L)
        .unsetIs(-1L)
        .onNamespace(namespaces::getOffloadThresholdInSeconds, namespaces::setOffloadThresholdInSeconds);
  }

  @Test
  void offloadDeletionLag() throws Exception {
    new Policy<Long>(this, 60_000L, 0L)
        .onNamespace(
            namespaces::getOffloadDeleteLagMs,
            (name, lag) -> namespaces.setOffloadDeleteLag(name, lag, MILLISECONDS),
            namespaces::clearOffloadDeleteLag);
  }

  @Test
  void offloadBucket() throws Exception {
    new Policy<String>(this, "first", "second")
        .onNamespace(
            name -> bucket(namespaces.getOffloadPolicies(name)),
            (name, bucket) -> namespaces.setOffloadPolicies(name, offload(bucket)),
            namespaces::removeOffloadPolicies)
        .onTopic(
            name -> bucket(policies.getOffloadPolicies(name)),
            (name, bucket) -> policies.setOffloadPolicies(name, offload(bucket)),
            policies::removeOffloadPolicies)
        .applied((name, applied) -> bucket(policies.getOffloadPolicies(name, applied)), null);
  }

  @Test
  void antiAffinityGroup() throws Exception {
    new Policy<String>(this, "first", "second")
        .unsetIs("")
        .onNamespace(
            namespaces::getNamespaceAntiAffinityGroup,
            namespaces::setNamespaceAntiAffinityGroup,
            namespaces::deleteNamespaceAntiAffinityGroup);
  }

  @Test
  void resourceGroup() throws Exception {
    admin.resourcegroups().createResourceGroup(tenant + "-a", new ResourceGroup());
    admin.resourcegroups().createResourceGroup(tenant + "-b", new ResourceGroup());
    new Policy<String>(this, tenant + "-a", tenant + "-b")
        .unsetIs("")
        .onNamespace(
            namespaces::getNamespaceResourceGroup,
            namespaces::setNamespaceResourceGroup,
            namespaces::removeNamespaceResourceGroup);
  }

  @Test
  void bookieAffinity() throws Exception {
    var groups = BookieAffinityGroupData.builder().bookkeeperAffinityGroupPrimary("fast").build();
    namespaces.setBookieAffinityGroup(namespace, groups);
    becomes(groups, () -> namespaces.getBookieAffinityGroup(namespace));
    namespaces.deleteBookieAffinityGroup(namespace);
    becomes(null, () -> namespaces.getBookieAffinityGroup(namespace));
  }

  @Test
  void clusters() throws Exception {
    assertEquals(List.of(CLUSTER), namespaces.getNamespaceReplicationClusters(namespace));
    namespaces.setNamespaceReplicationClusters(namespace, Set.of(CLUSTER), false);
    refused(403, () -> namespaces.setNamespaceReplicationClusters(namespace, Set.of(CLUSTER, "nowhere"), false));
    namespaces.setNamespaceAllowedClusters(namespace, Set.of(CLUSTER));
    assertEquals(List.of(CLUSTER), namespaces.getNamespaceAllowedClusters(namespace));
    assertNull(topics.getReplicationClusters(topic, false));
    assertEquals(Set.of(CLUSTER), topics.getReplicationClusters(topic, true));
    topics.setReplicationClusters(topic, List.of(CLUSTER));
    becomes(Set.of(CLUSTER), () -> topics.getReplicationClusters(topic, false));
    topics.removeReplicationClusters(topic);
    becomes(null, () -> topics.getReplicationClusters(topic, false));
  }

  @Test
  void pauseOnAckState() throws Exception {
    assertFalse(namespaces.getDispatcherPauseOnAckStatePersistent(namespace));
    namespaces.setDispatcherPauseOnAckStatePersistent(namespace);
    assertTrue(namespaces.getDispatcherPauseOnAckStatePersistent(namespace));
    namespaces.removeDispatcherPauseOnAckStatePersistent(namespace);
    assertFalse(namespaces.getDispatcherPauseOnAckStatePersistent(namespace));
    policies.setDispatcherPauseOnAckStatePersistent(topic).get();
    becomes(true, () -> policies.getDispatcherPauseOnAckStatePersistent(topic, true).get());
    policies.removeDispatcherPauseOnAckStatePersistent(topic).get();
    becomes(false, () -> policies.getDispatcherPauseOnAckStatePersistent(topic, true).get());
  }

  @Test
  void appliedPersistence() throws Exception {
    assertEquals(Broker.BROKERS.size(), policies.getPersistence(topic, true).getBookkeeperEnsemble());
    var policy = new PersistencePolicies(1, 1, 1, 5);
    namespaces.setPersistence(namespace, policy);
    becomes(policy, () -> policies.getPersistence(topic, true));
  }

  @Test
  void allOfATopicAreRemovedAtOnce() throws Exception {
    policies.setMaxProducers(topic, 3);
    policies.setMessageTTL(topic, 600);
    becomes(600, () -> policies.getMessageTTL(topic));
    policies.deleteTopicPolicies(topic);
    becomes(null, () -> policies.getMessageTTL(topic));
    assertNull(policies.getMaxProducers(topic));
  }

  @Test
  void badValuesAreRefused() {
    assertAll(
        () -> refused(404, () -> namespaces.setNamespaceMessageTTL(namespace + "-missing", 1)),
        () -> refused(404, () -> policies.setMessageTTL(topic + "-missing", 1)),
        () -> refused(412, () -> namespaces.setNamespaceMessageTTL(namespace, -1)),
        () -> refused(412, () -> namespaces.setMaxProducersPerTopic(namespace, -1)),
        () -> refused(400, () -> namespaces.setRetention(namespace, new RetentionPolicies(0, 5))),
        () -> refused(400, () -> namespaces.setPersistence(namespace, new PersistencePolicies(1, 2, 3, 0))),
        () -> refused(412, () -> namespaces.setNamespaceResourceGroup(namespace, "missing")),
        () -> refused(412, () -> policies.setMaxConsumers(topic, -1)),
        () -> refused(412, () -> policies.setMaxMessageSize(topic, Integer.MAX_VALUE)));
  }

  @Test
  void aNamespaceIsCreatedAndReadWithAllItsPolicies() throws Exception {
    var given = new Policies();
    given.replication_clusters = Set.of(CLUSTER);
    given.message_ttl_in_seconds = 600;
    given.retention_policies = new RetentionPolicies(60, 100);
    given.max_producers_per_topic = 3;
    given.deduplicationEnabled = true;
    given.publishMaxMessageRate = Map.of(CLUSTER, new PublishRate(100, 5000));
    given.properties = Map.of("team", "a");
    namespace += "-full";
    namespaces.createNamespace(namespace, given);
    namespaces.setDispatchRate(namespace, rate(100));

    assertEquals(new PublishRate(100, 5000), namespaces.getPublishRate(namespace));
    var read = namespaces.getPolicies(namespace);
    assertEquals(given.replication_clusters, read.replication_clusters);
    assertEquals(given.message_ttl_in_seconds, read.message_ttl_in_seconds);
    assertEquals(given.retention_policies, read.retention_policies);
    assertEquals(given.max_producers_per_topic, read.max_producers_per_topic);
    assertEquals(given.deduplicationEnabled, read.deduplicationEnabled);
    assertEquals(given.properties, read.properties);
    assertEquals(Map.of(CLUSTER, rate(100)), read.topicDispatchRate);
    assertNull(read.max_consumers_per_topic);
  }
}
