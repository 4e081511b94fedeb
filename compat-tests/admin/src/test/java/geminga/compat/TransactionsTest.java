package geminga.compat;

import static geminga.compat.Broker.becomes;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.MINUTES;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.junit.jupiter.api.Test;

class TransactionsTest extends Operator {
  private Transaction begin() throws Exception {
    return client.newTransaction().withTransactionTimeout(5, MINUTES).build().get();
  }

  @Test
  void coordinators() throws Exception {
    var transactions = admin.transactions();
    var all = transactions.getCoordinatorStats();
    assertEquals(all.size(), transactions.listTransactionCoordinators().size());
    var transaction = begin();
    int id = (int) transaction.getTxnID().getMostSigBits();
    var stats = transactions.getCoordinatorStatsById(id);
    assertEquals("Ready", stats.state);
    assertEquals(all.get(id).ongoingTxnSize + 1, stats.ongoingTxnSize);
    assertEquals(transaction.getTxnID().getLeastSigBits(), stats.leastSigBits);
    assertNotNull(transactions.getCoordinatorInternalStats(id, false).transactionLogStats.managedLedgerName);
    transaction.commit().get();
    becomes(all.get(id).ongoingTxnSize, () -> transactions.getCoordinatorStatsById(id).ongoingTxnSize);
  }

  @Test
  void anOpenTransactionIsShownAndAborted() throws Exception {
    var transactions = admin.transactions();
    createSubscribed();
    var producer = closeLater(producer().sendTimeout(0, SECONDS).create());
    var before = publish(producer, List.of("m0")).get(0);
    long start = tick();
    var transaction = begin();
    var id = transaction.getTxnID();
    var inside = producer.newMessage(transaction).value("aborted".getBytes(UTF_8)).send();
    try (var consumer = consumer().subscribe()) {
      consumer.acknowledgeCumulativeAsync(expect(consumer, List.of("m0")).get(0).getMessageId(), transaction).get();

      var metadata = transactions.getTransactionMetadata(id);
      var buffer = transactions.getTransactionBufferStats(topic);
      assertAll(
          () -> assertEquals(List.of(id.toString(), "OPEN"), List.of(metadata.txnId, metadata.status)),
          () -> assertSince(start, metadata.openTimestamp),
          () -> assertEquals(Set.of(topic), metadata.producedPartitions.keySet()),
          () -> assertEquals(Set.of(SUBSCRIPTION), metadata.ackedPartitions.get(topic).keySet()),
          () -> assertEquals(position(inside), transactions.getTransactionInBufferStats(id, topic).startPosition),
          () -> assertEquals(List.of("Ready", 1L), List.of(buffer.state, buffer.ongoingTxnSize)),
          () -> assertEquals(position(before), buffer.maxReadPosition),
          () -> assertEquals("Ready", transactions.getPendingAckStats(topic, SUBSCRIPTION).state),
          () ->
              assertEquals(
                  position(before),
                  transactions.getTransactionInPendingAckStats(id, topic, SUBSCRIPTION).cumulativeAckPosition),
          () -> assertTrue(transactions.getSlowTransactions(1, MILLISECONDS).containsKey(id.toString())),
          () -> assertEquals(Map.of(), transactions.getSlowTransactions(1, HOURS)));

      transactions.abortTransaction(id);
      becomes(0L, () -> transactions.getTransactionBufferStats(topic).ongoingTxnSize);
      assertEquals(1, transactions.getTransactionBufferStats(topic).totalAbortedTransactions);
      var acks = transactions.getPendingAckInternalStats(topic, SUBSCRIPTION, false).pendingAckLogStats;
      assertTrue(acks.managedLedgerInternalStats.numberOfEntries > 0);
    }
    assertEquals(List.of("m0"), texts(topics.peekMessages(topic, SUBSCRIPTION, 5)));
    expectBacklog(List.of("m0"));
  }
}
