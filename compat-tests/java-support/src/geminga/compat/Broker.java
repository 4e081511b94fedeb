package geminga.compat;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.TestInfo;

/** The broker under test, reached without any Pulsar client, and helpers that need none. */
final class Broker {
  static final String SERVICE_URL = System.getenv("COMPAT_SERVICE_URL");
  static final String WEB_URL = System.getenv("COMPAT_WEB_URL");

  /** The service URL of each broker: one, or those of a cluster. */
  static final List<String> BROKERS =
      Stream.of(SERVICE_URL.replace("pulsar://", "").split(",")).map(it -> "pulsar://" + it).toList();

  /** Only a failing test waits this long. It covers the longest pause between reconnects. */
  static final int PATIENCE_SECONDS = Integer.getInteger("patience", 90);

  /** Tags a test of something that Apache Pulsar does otherwise. It is not run against Pulsar. */
  static final String UNLIKE_PULSAR = "unlike-pulsar";

  private static final HttpClient WEB = HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL).build();
  private static final ObjectMapper JSON = new ObjectMapper();

  private Broker() {}

  static String uniqueName(TestInfo test) {
    return test.getTestMethod().orElseThrow().getName() + "-" + UUID.randomUUID().toString().substring(0, 8);
  }

  static JsonNode http(String method, String path, String body) throws Exception {
    return call(method, WEB_URL + path, body);
  }

  /** Calls one of the admin routes of a topic, which is given by its full name. */
  static JsonNode admin(String method, String topic, String route, String body) throws Exception {
    return http(method, "/admin/v2/" + topic.replace("://", "/") + "/" + route, body);
  }

  static JsonNode stats(String topic, String subscription) throws Exception {
    return admin("GET", topic, "stats", "").required("subscriptions").required(subscription);
  }

  /** The id of the broker that serves a topic, which is its admin address. */
  static String owner(String topic) throws Exception {
    return admin("GET", topic, "stats", "").required("ownerBroker").asText();
  }

  static void assertIsABroker(String serviceUrl) {
    assertTrue(BROKERS.contains(serviceUrl), serviceUrl + " is not among " + BROKERS);
  }

  static void awaitBacklog(String topic, String subscription, int entries) throws Exception {
    eventually("a backlog of " + entries, () -> stats(topic, subscription).required("msgBacklog").asInt() == entries);
  }

  /** Ends the broker with SIGTERM or SIGKILL, and returns when it is ready again. */
  static void restart(String signal) throws Exception {
    call("POST", System.getenv("COMPAT_CONTROL_URL") + "/restart/" + signal, "");
  }

  static void eventually(String what, Callable<Boolean> condition) throws Exception {
    long start = System.nanoTime();
    while (!condition.call()) {
      assertTrue(System.nanoTime() - start < SECONDS.toNanos(PATIENCE_SECONDS), "gave up waiting for " + what);
      Thread.sleep(10);
    }
  }

  /** Waits for a value. A failure shows the last one read. */
  static void becomes(Object wanted, Callable<?> reading) throws Exception {
    long start = System.nanoTime();
    Object found = reading.call();
    while (!Objects.equals(wanted, found) && System.nanoTime() - start < SECONDS.toNanos(PATIENCE_SECONDS)) {
      Thread.sleep(10);
      found = reading.call();
    }
    assertEquals(wanted, found);
  }

  static List<String> numbered(int start, int stop) {
    return IntStream.range(start, stop).mapToObj(n -> "m" + n).toList();
  }

  static List<String> sorted(Collection<String> texts) {
    return texts.stream().sorted().toList();
  }

  static JsonNode call(String method, String url, String body) throws Exception {
    return JSON.readTree(send(method, url, body));
  }

  static String text(String path) throws Exception {
    return send("GET", WEB_URL + path, "");
  }

  private static String send(String method, String url, String body) throws Exception {
    var request =
        HttpRequest.newBuilder(URI.create(url))
            .version(HttpClient.Version.HTTP_1_1)
            .header("Content-Type", "application/json")
            .method(method, HttpRequest.BodyPublishers.ofString(body));
    var response = WEB.send(request.build(), HttpResponse.BodyHandlers.ofString());
    assertEquals(2, response.statusCode() / 100, () -> response + " " + response.body());
    return response.body();
  }
}
