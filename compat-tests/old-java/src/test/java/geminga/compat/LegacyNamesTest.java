package geminga.compat;

import static geminga.compat.Broker.numbered;
import static geminga.compat.Broker.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Topics named tenant/cluster/namespace/topic, which have lookup and admin routes of their own. */
class LegacyNamesTest extends OldClient {
  private String path;

  @BeforeEach
  void createNamespace() throws Exception {
    String namespace = "public/standalone/" + name;
    Broker.http("PUT", "/admin/namespaces/" + namespace, "");
    path = namespace + "/topic";
    topic = "persistent://" + path;
  }

  @Test
  void legacyTopicKeepsItsMessagesThroughAKill() throws Exception {
    consumer().subscribe().close();
    publish(producer().create(), numbered(0, 5));
    Broker.restart("SIGKILL");
    expect(consumer().subscribe()::receive, numbered(0, 5));
  }

  @Test
  void partitionedLegacyTopicWorksThroughHttpLookup() throws Exception {
    Broker.http("PUT", "/admin/persistent/" + path + "/partitions", "3");
    connect(Broker.WEB_URL);
    assertEquals(3, client.getPartitionsForTopic(topic).get().size());
    var consumer = consumer().subscribe();
    publish(producer().create(), numbered(0, 12));
    assertEquals(sorted(numbered(0, 12)), merged(gather(List.of(consumer), 12)));
  }
}
