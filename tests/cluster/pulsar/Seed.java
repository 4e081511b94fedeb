import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.DispatchRate;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** Fills a Pulsar cluster with what a takeover must find. Arguments: its service URL and its web URL. */
public final class Seed {
    private static final String IN = "persistent://shop/orders/";

    private Seed() {}

    public static void main(String[] arguments) {
        try {
            PulsarAdmin admin = PulsarAdmin.builder().serviceHttpUrl(arguments[1]).build();
            admin.tenants().createTenant(
                    "shop", TenantInfo.builder().adminRoles(Set.of("boss")).allowedClusters(Set.of("east")).build());
            admin.namespaces().createNamespace("shop/orders", 2);
            admin.namespaces().setRetention("shop/orders", new RetentionPolicies(600, -1));
            admin.namespaces().grantPermissionOnNamespace("shop/orders", "app", Set.of(AuthAction.produce));
            PulsarClient client = PulsarClient.builder().serviceUrl(arguments[0]).enableTransaction(true)
                    .operationTimeout(120, TimeUnit.SECONDS).build();
            acknowledgeSome(admin, client, "unloaded");
            admin.topics().unload(IN + "unloaded");
            acknowledgeSome(admin, client, "holes");
            setPolicies(admin);
            compact(admin, client);
            delayAndDeduplicate(admin, client);
            transact(admin, client);
            System.exit(0);
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static byte[] bytes(Object text) {
        return text.toString().getBytes(StandardCharsets.UTF_8);
    }

    private static void await(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(120);
        while (!condition.call()) {
            if (System.nanoTime() > deadline) {
                throw new IllegalStateException("gave up waiting");
            }
            Thread.sleep(50);
        }
    }

    private static Producer<byte[]> producer(PulsarClient client, String topic) throws Exception {
        return client.newProducer().topic(IN + topic).producerName("seed").enableBatching(false)
                .sendTimeout(0, TimeUnit.SECONDS).create();
    }

    /** Of 0 to 39 in several ledgers, 3, 17 and those from 35 stay. So does the middle one of a batch of three. */
    private static void acknowledgeSome(PulsarAdmin admin, PulsarClient client, String topic) throws Exception {
        Consumer<String> consumer = client.newConsumer(Schema.STRING).topic(IN + topic).subscriptionName("a b")
                .subscriptionType(SubscriptionType.Shared).subscriptionProperties(Map.of("team", "blue"))
                .enableBatchIndexAcknowledgment(true).isAckReceiptEnabled(true)
                .acknowledgmentGroupTime(0, TimeUnit.SECONDS).subscribe();
        Producer<String> producer = client.newProducer(Schema.STRING).topic(IN + topic).batchingMaxMessages(3)
                .batchingMaxPublishDelay(1, TimeUnit.HOURS).create();
        for (int number = 0; number < 43; number++) {
            producer.sendAsync("" + number);
            if (number < 40 || number == 42) {
                producer.flush();
            }
        }
        for (int number = 0; number < 43; number++) {
            Message<String> message = consumer.receive();
            if (!List.of(3, 17, 35, 36, 37, 38, 39, 41).contains(number)) {
                consumer.acknowledge(message);
            }
        }
        await(() -> admin.topics().getInternalStats(IN + topic).cursors.get("a+b").cursorLedgerLastEntry >= 0);
        consumer.close();
        producer.close();
    }

    private static void setPolicies(PulsarAdmin admin) throws Exception {
        admin.topics().createPartitionedTopic(IN + "parts", 3);
        admin.topicPolicies().setMaxProducers(IN + "parts", 9);
        admin.topicPolicies().setMessageTTL(IN + "parts", 5000);
        admin.topicPolicies().setRetention(IN + "holes", new RetentionPolicies(70, 80));
        admin.topics().triggerCompaction(IN + "__change_events");
        awaitCompaction(admin, "__change_events");
        admin.topicPolicies().setMaxProducers(IN + "parts", 7);
        admin.topicPolicies().removeMessageTTL(IN + "parts");
        admin.topicPolicies(true).setMaxConsumers(IN + "parts", 6);
        admin.topicPolicies().setSubscriptionDispatchRate(IN + "parts", "slow",
                DispatchRate.builder().dispatchThrottlingRateInMsg(11).dispatchThrottlingRateInByte(-1).build());
        admin.topicPolicies().setBacklogQuota(IN + "parts",
                BacklogQuota.builder().limitSize(1 << 20).retentionPolicy(BacklogQuota.RetentionPolicy.producer_exception).build(),
                BacklogQuota.BacklogQuotaType.destination_storage);
    }

    private static void awaitCompaction(PulsarAdmin admin, String topic) throws Exception {
        await(() -> admin.topics().compactionStatus(IN + topic).status == LongRunningProcessStatus.Status.SUCCESS);
    }

    private static void compact(PulsarAdmin admin, PulsarClient client) throws Exception {
        Producer<byte[]> producer = producer(client, "table");
        for (String row : List.of("a1", "b1", "a2")) {
            producer.newMessage().key(row.substring(0, 1)).value(bytes(row)).send();
        }
        admin.topics().triggerCompaction(IN + "table");
        awaitCompaction(admin, "table");
        producer.newMessage().key("b").value(bytes("b2")).send();
    }

    private static void delayAndDeduplicate(PulsarAdmin admin, PulsarClient client) throws Exception {
        admin.topics().createSubscription(IN + "later", "s", MessageId.earliest);
        admin.topicPolicies().setDeduplicationStatus(IN + "later", true);
        await(() -> admin.topics().getInternalStats(IN + "later").cursors.containsKey("pulsar.dedup"));
        Producer<byte[]> producer = producer(client, "later");
        producer.newMessage().value(bytes("delayed")).deliverAfter(1, TimeUnit.DAYS).send();
        producer.send(bytes("prompt"));
    }

    private static void transact(PulsarAdmin admin, PulsarClient client) throws Exception {
        admin.topics().createSubscription(IN + "deals", "s", MessageId.earliest);
        Producer<byte[]> producer = producer(client, "deals");
        for (String fate : List.of("committed", "aborted", "open")) {
            Transaction transaction = client.newTransaction().withTransactionTimeout(1, TimeUnit.HOURS).build().get();
            producer.newMessage(transaction).value(bytes(fate)).send();
            if (!fate.equals("open")) {
                (fate.equals("committed") ? transaction.commit() : transaction.abort()).get();
            }
        }
        producer.send(bytes("plain"));
    }
}
