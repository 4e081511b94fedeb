package geminga.compat;

import static geminga.compat.Broker.numbered;

import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.junit.jupiter.api.Test;

class SeekTest extends Application {
  @Test
  void seekReplaysFromAnOffset() throws Exception {
    var member = member();
    var offsets = send(numbered(0, 6));
    expect(member, numbered(0, 6));
    member.commitSync();
    awaitBacklog(0);
    member.seek(partition, offsets.get(2));
    expect(member, numbered(2, 6));
  }

  @Test
  void newGroupStartsAtTheEndWhateverItsResetPolicy() throws Exception {
    send(numbered(0, 3));
    var member = member(Map.of("auto.offset.reset", "earliest"));
    send(numbered(3, 5));
    expect(member, numbered(3, 5));
  }

  @Test
  void seekToBeginningGivesANewGroupTheWholeTopic() throws Exception {
    send(numbered(0, 5));
    var member = member();
    member.seekToBeginning(List.of(partition));
    expect(member, numbered(0, 5));
  }

  @Test
  void seekToEndGivesOnlyLaterRecords() throws Exception {
    var member = member();
    send(numbered(0, 5));
    expect(member, numbered(0, 5));
    member.seekToEnd(List.of(partition));
    expectOnlyLaterRecords(member);
  }

  @Test
  void seekJustPastTheEndSwallowsNothing() throws Exception {
    seekPastTheEnd(1);
  }

  @Test
  void seekFarPastTheEndSwallowsNothing() throws Exception {
    seekPastTheEnd(1L << 40);
  }

  private void seekPastTheEnd(long distance) throws Exception {
    var member = member();
    var offsets = send(numbered(0, 5));
    expect(member, numbered(0, 5));
    member.seek(partition, offsets.get(4) + distance);
    expectOnlyLaterRecords(member);
  }

  private void expectOnlyLaterRecords(Consumer<String, String> member) throws Exception {
    send(numbered(5, 8));
    expect(member, numbered(5, 8));
  }
}
