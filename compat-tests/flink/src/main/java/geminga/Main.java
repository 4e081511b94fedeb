package geminga;

import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.restartstrategy.RestartStrategies;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.pulsar.sink.PulsarSink;
import org.apache.flink.connector.pulsar.sink.PulsarSinkOptions;
import org.apache.flink.connector.pulsar.source.PulsarSource;
import org.apache.flink.connector.pulsar.source.enumerator.cursor.StartCursor;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Copies `in` to `out` in capitals, exactly once. It fails once, at the word `trip`. */
public final class Main {
  private static final AtomicBoolean HAS_FAILED = new AtomicBoolean();

  private Main() {}

  /** The argument is the service URL. */
  public static void main(String[] urls) throws Exception {
    var loopback = new Configuration();
    for (String key : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
      loopback.setString(key, "127.0.0.1");
    }
    var job = StreamExecutionEnvironment.createLocalEnvironment(2, loopback);
    job.enableCheckpointing(500).setRestartStrategy(RestartStrategies.fixedDelayRestart(3, 100));
    PulsarSource<String> source = PulsarSource.builder().setServiceUrl(urls[0]).setTopics("in")
        .setSubscriptionName("flink").setStartCursor(StartCursor.earliest())
        .setDeserializationSchema(new SimpleStringSchema()).build();
    PulsarSink<String> sink = PulsarSink.builder().setServiceUrl(urls[0]).setTopics("out")
        // A transaction of a checkpoint that has failed holds readers back until it times out.
        .setConfig(PulsarSinkOptions.PULSAR_WRITE_TRANSACTION_TIMEOUT, 30_000L)
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setSerializationSchema(new SimpleStringSchema()).build();
    MapFunction<String, String> shout = word -> {
      if (word.equals("trip") && !HAS_FAILED.getAndSet(true)) {
        System.out.println("tripped");
        throw new IllegalStateException("a planned failure");
      }
      return word.toUpperCase();
    };
    job.fromSource(source, WatermarkStrategy.noWatermarks(), "in").map(shout).sinkTo(sink);
    job.execute();
  }
}
