import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Function;

/** Drops debug lines, and sends each other line to the topic of its service. */
public final class Route implements Function<String, Void> {
  private final ObjectMapper json = new ObjectMapper();

  @Override
  public Void process(String line, Context context) throws Exception {
    JsonNode entry = json.readTree(line);
    if (!entry.get("level").asText().equals("debug")) {
      context.newOutputMessage("logs-" + entry.get("service").asText(), Schema.STRING).value(line).send();
    }
    return null;
  }
}
