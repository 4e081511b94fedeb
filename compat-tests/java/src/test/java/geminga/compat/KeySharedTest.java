package geminga.compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.KeySharedPolicy;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

class KeySharedTest extends Scenario {
  private ConsumerBuilder<byte[]> member(String name) {
    return consumer().subscriptionType(SubscriptionType.Key_Shared).consumerName(name);
  }

  private ConsumerBuilder<byte[]> sticky(String name, int start, int end) {
    return member(name).keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(start, end)));
  }

  @Test
  void keySharedAutoSplit() throws Exception {
    var consumers = List.of(member("a").subscribe(), member("b").subscribe(), member("c").subscribe());
    var sent = keyed("k", 60, 0, 5);
    publish(producer().create(), sent);
    var all = new HashMap<String, List<String>>();
    for (var share : gather(consumers, sent.size(), true)) {
      assertFalse(share.isEmpty());
      byKey(texts(share)).forEach((key, group) -> assertNull(all.put(key, group), key + " was split"));
    }
    assertEquals(byKey(sent), all);
    awaitBacklog(0);
  }

  @Test
  void keySharedJoinerWaitsOnlyForMovedKeys() throws Exception {
    var holder = member("a").subscribe();
    var producer = producer().create();
    publish(producer, keyed("old", 40, 0, 1));
    var held = expect(holder::receive, keyed("old", 40, 0, 1));
    var joiner = member("b").subscribe();
    var fresh = keyed("new", 40, 0, 1);
    var later = new ArrayList<>(keyed("old", 40, 1, 2));
    later.addAll(fresh);
    publish(producer, later);

    // The new keys were published last, so they show that the moved keys were passed over.
    var all = new ArrayList<String>();
    var atJoiner = new ArrayList<String>();
    while (!all.containsAll(fresh)) {
      var shares = gather(List.of(holder, joiner), 1, true);
      shares.forEach(share -> all.addAll(texts(share)));
      atJoiner.addAll(texts(shares.get(1)));
    }
    assertFalse(atJoiner.isEmpty());
    assertEquals(List.of(), atJoiner.stream().filter(text -> text.startsWith("old")).toList());

    ackEvery(1, holder, held);
    var moved = texts(receive(joiner::receive, later.size() - all.size()));
    assertFalse(moved.isEmpty());
    all.addAll(moved);
    assertEquals(sorted(later), sorted(all));
  }

  @Test
  void keySharedLeaverHandsOverInOrder() throws Exception {
    var leaver = member("a").subscribe();
    var producer = producer().create();
    publish(producer, keyed("k", 10, 0, 3));
    expect(leaver::receive, keyed("k", 10, 0, 3));
    var stayer = member("b").receiverQueueSize(1).subscribe();
    publish(producer, keyed("k", 10, 3, 6));
    leaver.close();
    assertEquals(byKey(keyed("k", 10, 0, 6)), byKey(texts(gather(List.of(stayer), 60, true).get(0))));
    awaitBacklog(0);
  }

  @Test
  void keySharedStickyRanges() throws Exception {
    // Murmur3 slots: fig 27435, plum 43995, pear 54653, hello 64071. Both ends are inclusive.
    var low = sticky("low", 0, 43995).subscribe();
    var high = sticky("high", 54653, 65535).subscribe();
    assertThrows(PulsarClientException.ConsumerAssignException.class, sticky("overlap", 43995, 50000)::subscribe);
    var producer = producer().create();
    publish(producer, List.of("fig:0", "pear:0", "plum:0", "hello:0"));
    producer.newMessage().value("ordered".getBytes(UTF_8)).key("fig").orderingKey("hello".getBytes(UTF_8)).send();
    publish(producer, List.of("fig:1", "pear:1"));
    expect(low::receive, List.of("fig:0", "plum:0", "fig:1"));
    expect(high::receive, List.of("pear:0", "hello:0", "ordered", "pear:1"));
  }
}
