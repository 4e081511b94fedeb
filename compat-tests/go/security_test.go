package compat

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

const denied = "AuthorizationError"

func beginSecure(t *testing.T) *scenario {
	s := unconnected(t)
	s.webURL, s.token = os.Getenv("COMPAT_SECURE_WEB_URL"), s.secret("admin.token")
	s.ownNamespace()
	return s
}

func (s *scenario) secret(name string) string {
	data, err := os.ReadFile(secrets + "/" + name)
	s.NoError(err)
	return string(data)
}

func (s *scenario) logIn(authentication pulsar.Authentication, timeout time.Duration) {
	s.client = s.newClient(pulsar.ClientOptions{
		URL:                   os.Getenv("COMPAT_SECURE_SERVICE_URL"),
		TLSTrustCertsFilePath: secrets + "/ca.pem",
		TLSValidateHostname:   true,
		Authentication:        authentication,
		OperationTimeout:      timeout,
	})
}

func (s *scenario) getsOnlyWhatIsGranted(role string, authentication pulsar.Authentication) {
	s.logIn(authentication, patience)
	s.True(s.refusesProducer(denied, plainProducer))
	s.policy(http.MethodPost, "permissions/"+role, `["produce"]`)
	s.eventually("the grant", func() bool { return !s.refusesProducer(denied, plainProducer) })
	s.True(s.refusesConsumer(denied, plainConsumer))
	s.policy(http.MethodPost, "permissions/"+role, `["produce", "consume"]`)
	s.eventually("the grant", func() bool { return !s.refusesConsumer(denied, plainConsumer) })
	consumer, producer := s.subscribe(plainConsumer), s.producer(plainProducer)
	s.expectOnly(consumer.Receive, producer)
	consumer.Close()
	producer.Close()
}

func (s *scenario) isTurnedAway(authentication pulsar.Authentication) {
	// The client tries again until its time is up, and then does not say why.
	s.logIn(authentication, time.Second)
	_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic})
	s.Error(err)
}

func certificate(name string) pulsar.Authentication {
	return pulsar.NewAuthenticationTLS(secrets+"/"+name+".pem", secrets+"/"+name+".key")
}

func oauth2(name string) pulsar.Authentication {
	return pulsar.NewAuthenticationOAuth2(map[string]string{
		"type":       "client_credentials",
		"issuerUrl":  os.Getenv("COMPAT_ISSUER_URL"),
		"audience":   "broker",
		"privateKey": secrets + "/" + name + ".json",
	})
}

func (s *scenario) basic(password string) pulsar.Authentication {
	authentication, err := pulsar.NewAuthenticationBasic("basic-user", password)
	s.NoError(err)
	return authentication
}

func TestSecureClientCertificate(t *testing.T) {
	s := beginSecure(t)
	s.getsOnlyWhatIsGranted("certificate-user", certificate("client"))
	s.isTurnedAway(certificate("forged"))
}

func TestSecureTokenAcrossSigkill(t *testing.T) {
	s := beginSecure(t)
	s.getsOnlyWhatIsGranted("token-user", pulsar.NewAuthenticationToken(s.secret("client.token")))

	_, err := call(http.MethodPost, os.Getenv("COMPAT_SECURE_CONTROL_URL")+"/restart/SIGKILL", "", "")
	s.NoError(err)

	s.False(s.refusesProducer(denied, plainProducer))
	s.policy(http.MethodDelete, "permissions/token-user", "")
	s.eventually("the revocation", func() bool { return s.refusesProducer(denied, plainProducer) })
	s.policy(http.MethodPost, "permissions/token-user", `["produce"]`)
	s.isTurnedAway(pulsar.NewAuthenticationToken(s.secret("forged.token")))
}

func TestSecureOauth2(t *testing.T) {
	s := beginSecure(t)
	s.getsOnlyWhatIsGranted("oauth2-user", oauth2("oauth2"))
	s.isTurnedAway(oauth2("oauth2-stray"))
}

func TestSecureBasic(t *testing.T) {
	s := beginSecure(t)
	s.getsOnlyWhatIsGranted("basic-user", s.basic(s.secret("password")))
	s.isTurnedAway(s.basic("wrong"))
}

func TestSecureAnonymous(t *testing.T) {
	beginSecure(t).getsOnlyWhatIsGranted("anonymous", nil)
}
