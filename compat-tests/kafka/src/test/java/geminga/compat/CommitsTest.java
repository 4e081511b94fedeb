package geminga.compat;

import static geminga.compat.Broker.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.junit.jupiter.api.Test;

class CommitsTest extends Application {
  @Test
  void restartedApplicationResumesAfterItsCommit() throws Exception {
    commitFourOfTenAndClose();
    expect(member(), numbered(4, 10));
  }

  @Test
  void commitAndRecordsSurviveAKillOfTheBroker() throws Exception {
    commitFourOfTenAndClose();
    Broker.restart("SIGKILL");
    expect(member(), numbered(4, 10));
  }

  /** A commit that the broker has not confirmed may be lost, so earlier records may come again. */
  @Test
  void runningApplicationCarriesOnAfterAKillOfTheBroker() throws Exception {
    var member = member();
    send(numbered(0, 3));
    expect(member, numbered(0, 3));
    member.commitSync();
    Broker.restart("SIGKILL");
    send(numbered(3, 6));
    var fresh = new ArrayList<String>();
    while (fresh.size() < 3) {
      fresh.addAll(values(poll(member, 1)));
      fresh.removeAll(numbered(0, 3));
    }
    assertEquals(numbered(3, 6), fresh);
  }

  @Test
  void autoCommitCoversWhatWasPolled() throws Exception {
    var member = member(Map.of("enable.auto.commit", "true"));
    send(numbered(0, 5));
    expect(member, numbered(0, 3));
    awaitBacklog(2);
    close(member);
    expect(member(), numbered(3, 5));
  }

  /** Kafka would resume at the committed offset. */
  @Test
  void committedOffsetCountsAsConsumed() throws Exception {
    var member = member();
    var offsets = send(numbered(0, 5));
    expect(member, numbered(0, 2));
    commit(member, offsets.get(1) + 1);
    awaitBacklog(2);
    close(member);
    expect(member(), numbered(3, 5));
  }

  @Test
  void commitJustPastTheEndSwallowsNothing() throws Exception {
    commitPastTheEnd(1);
  }

  @Test
  void commitFarPastTheEndSwallowsNothing() throws Exception {
    commitPastTheEnd(1L << 40);
  }

  /** With grouping, the client itself drops what arrives at or below the committed offset. */
  @Test
  void memberWithoutAckGroupingPollsOnAfterACommitPastTheEnd() throws Exception {
    var member = member(Map.of("pulsar.consumer.acknowledgments.group.time.millis", "0"));
    for (int round = 0; round < 5; round++) {
      send(numbered(round, round + 1));
      commit(member, expect(member, numbered(round, round + 1)).get(0).offset() + 1);
      awaitBacklog(0);
    }
  }

  @Test
  void unsubscribeDeletesTheGroup() throws Exception {
    var member = member();
    assertEquals(1, Broker.admin("GET", topic, "subscriptions", "").size());
    member.unsubscribe();
    assertEquals(0, Broker.admin("GET", topic, "subscriptions", "").size());
  }

  private void commitFourOfTenAndClose() throws Exception {
    var member = member();
    send(numbered(0, 10));
    expect(member, numbered(0, 4));
    member.commitSync();
    expect(member, numbered(4, 7));
    awaitBacklog(6);
    close(member);
  }

  private void commitPastTheEnd(long distance) throws Exception {
    var member = member();
    var offsets = send(numbered(0, 3));
    expect(member, numbered(0, 3));
    member.commitSync();
    awaitBacklog(0);
    commit(member, offsets.get(2) + distance);
    close(member);
    send(numbered(3, 6));
    expect(member(), numbered(3, 6));
  }

  private void commit(Consumer<String, String> member, long offset) {
    member.commitSync(Map.of(partition, new OffsetAndMetadata(offset)));
  }
}
