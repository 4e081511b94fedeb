package geminga.compat;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Closeable;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.AuthenticationException;
import org.apache.pulsar.client.api.PulsarClientException.AuthorizationException;
import org.junit.jupiter.api.Test;

class SecurityTest extends Scenario {
  @Override
  ClientBuilder newClient() {
    return clientOf(System.getenv("COMPAT_SECURE_SERVICE_URL"))
        .tlsTrustCertsFilePath(SECRETS.resolve("ca.pem").toString())
        .enableTlsHostnameVerification(true);
  }

  @Override
  JsonNode rest(String method, String route, String body) throws Exception {
    String url = System.getenv("COMPAT_SECURE_WEB_URL") + "/admin/v2/" + route;
    return http(method, url, body, "Authorization", "Bearer " + secret("admin.token"));
  }

  private static String secret(String name) throws Exception {
    return Files.readString(SECRETS.resolve(name));
  }

  private ClientBuilder certificate(String name) {
    String stem = SECRETS.resolve(name).toString();
    return newClient().authentication(AuthenticationFactory.TLS(stem + ".pem", stem + ".key"));
  }

  private ClientBuilder token(String name) throws Exception {
    return newClient().authentication(AuthenticationFactory.token(secret(name + ".token")));
  }

  private ClientBuilder oauth2(String name) throws Exception {
    String keyFile = SECRETS.resolve(name + ".json").toUri().toString();
    var parameters = json(Map.of("issuerUrl", System.getenv("COMPAT_ISSUER_URL"), "privateKey", keyFile));
    return newClient().authentication("org.apache.pulsar.client.impl.auth.oauth2.AuthenticationOAuth2", parameters);
  }

  private ClientBuilder basic(String password) throws Exception {
    var parameters = json(Map.of("userId", "basic-user", "password", password));
    return newClient().authentication("org.apache.pulsar.client.impl.auth.AuthenticationBasic", parameters);
  }

  private static boolean denied(Callable<? extends Closeable> attempt) throws Exception {
    return refused(AuthorizationException.class, attempt);
  }

  private void getsOnlyWhatIsGranted(String role, ClientBuilder builder) throws Exception {
    ownNamespace();
    use(builder);
    assertTrue(denied(producer()::create));
    policy("POST", "permissions/" + role, List.of("produce"));
    eventually("the grant", () -> !denied(producer()::create));
    assertTrue(denied(consumer()::subscribe));
    policy("POST", "permissions/" + role, List.of("produce", "consume"));
    eventually("the grant", () -> !denied(consumer()::subscribe));
    try (var consumer = consumer().subscribe();
        var producer = producer().create()) {
      expectOnly(consumer::receive, producer, List.of());
    }
  }

  @Test
  void secureClientCertificate() throws Exception {
    getsOnlyWhatIsGranted("certificate-user", certificate("client"));
    // The handshake may fail, which the client tries again until its time is up.
    use(certificate("forged").operationTimeout(1, SECONDS));
    assertTrue(refused(PulsarClientException.class, producer()::create));
  }

  @Test
  void secureTokenAcrossSigkill() throws Exception {
    getsOnlyWhatIsGranted("token-user", token("client"));

    http("POST", System.getenv("COMPAT_SECURE_CONTROL_URL") + "/restart/SIGKILL", "");

    assertFalse(denied(producer()::create));
    rest("DELETE", "namespaces/" + namespace + "/permissions/token-user", "");
    eventually("the revocation", () -> denied(producer()::create));
    use(token("forged"));
    assertTrue(refused(AuthenticationException.class, producer()::create));
  }

  @Test
  void secureOauth2() throws Exception {
    getsOnlyWhatIsGranted("oauth2-user", oauth2("oauth2"));
    use(oauth2("oauth2-stray"));
    assertTrue(refused(AuthenticationException.class, producer()::create));
  }

  @Test
  void secureBasic() throws Exception {
    getsOnlyWhatIsGranted("basic-user", basic(secret("password")));
    use(basic("wrong"));
    assertTrue(refused(AuthenticationException.class, producer()::create));
  }

  @Test
  void secureAnonymous() throws Exception {
    getsOnlyWhatIsGranted("anonymous", newClient());
  }
}
