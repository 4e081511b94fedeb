import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Function;

/** Uses most of a context. */
public final class Shout implements Function<String, String> {
  @Override
  public String process(String text, Context context) {
    if (text.equals("poison")) {
      throw new IllegalArgumentException("cannot swallow that");
    }
    context.incrCounter("seen", 1);
    context.getLogger().info("heard {}", text);
    return text.toUpperCase() + context.getUserConfigValueOrDefault("mark", "") + context.getCounter("seen");
  }
}
