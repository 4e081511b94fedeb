package geminga.compat;

import static geminga.compat.Broker.numbered;
import static geminga.compat.Broker.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class GroupsTest extends Application {
  private static final int PARTITIONS = 4;

  @BeforeEach
  void createPartitions() throws Exception {
    Broker.admin("PUT", topic, "partitions", Integer.toString(PARTITIONS));
  }

  @Test
  void twoMembersShareThePartitions() throws Exception {
    var members = List.of(member(), member());
    awaitSharing();
    spread(0, 40);
    var all = new ArrayList<String>();
    for (var member : members) {
      var share = poll(member, 20);
      assertEquals(2, share.stream().map(ConsumerRecord::partition).distinct().count());
      all.addAll(values(share));
    }
    assertEquals(sorted(numbered(0, 40)), sorted(all));
  }

  @Test
  void survivorTakesOverFromTheLastCommit() throws Exception {
    var leaver = member();
    var survivor = member();
    awaitSharing();
    spread(0, 8);
    for (var member : List.of(leaver, survivor)) {
      poll(member, 4);
      member.commitSync();
    }
    for (int index = 0; index < PARTITIONS; index++) {
      Broker.awaitBacklog(topic + "-partition-" + index, GROUP, 0);
    }
    spread(8, 16);
    poll(leaver, 4);
    close(leaver);
    assertEquals(sorted(numbered(8, 16)), sorted(values(poll(survivor, 8))));
  }

  @Test
  void everyGroupGetsEveryRecord() throws Exception {
    var members = List.of(member(), member(Map.of("group.id", "other")));
    spread(0, 12);
    for (var member : members) {
      assertEquals(sorted(numbered(0, 12)), sorted(values(poll(member, 12))));
    }
  }

  private void spread(int start, int stop) throws Exception {
    for (int n = start; n < stop; n++) {
      producer.send(new ProducerRecord<>(topic, n % PARTITIONS, "key", "m" + n)).get();
    }
  }

  /** A member that joins takes its partitions over only after a pause. */
  private void awaitSharing() throws Exception {
    Broker.eventually(
        "two members to own alternate partitions",
        () -> {
          var owners = new ArrayList<String>();
          for (int index = 0; index < PARTITIONS; index++) {
            owners.add(Broker.stats(topic + "-partition-" + index, GROUP).path("activeConsumerName").asText());
          }
          return new HashSet<>(owners).size() == 2 && owners.subList(0, 2).equals(owners.subList(2, 4));
        });
  }
}
