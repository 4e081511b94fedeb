package compat

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func TestNonPersistentTopic(t *testing.T) {
	s := begin(t)
	s.topic = "non-" + s.topic
	producer := s.producer(plainProducer)
	s.publish(producer, "unheard")
	consumer := s.subscribe(pulsar.ConsumerOptions{SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest})
	s.eventually("permits", func() bool { return s.stats().Consumers[0].AvailablePermits > 0 })
	for _, text := range numbered(0, 10) {
		s.publish(producer, text)
		s.expect(consumer.Receive, text)
	}
}

func TestTerminatedAcrossSigkill(t *testing.T) {
	s := begin(t)
	s.subscribe(plainConsumer).Close()
	producer := s.producer(plainProducer)
	ids := s.publish(producer, numbered(0, 5)...)
	producer.Close()
	var last struct{ EntryID int64 }
	s.admin(http.MethodPost, "terminate", "", &last)
	s.Equal(ids[4].EntryID(), last.EntryID)

	s.NoError(restart("SIGKILL"))

	s.True(s.refusesProducer("TopicTerminated", plainProducer))
	s.expect(s.subscribe(plainConsumer).Receive, numbered(0, 5)...)
}

func (s *scenario) subscribeToPattern() pulsar.Consumer {
	consumer, err := s.client.Subscribe(pulsar.ConsumerOptions{
		TopicsPattern:               "persistent://" + s.namespace + "/topic.*",
		AutoDiscoveryPeriod:         100 * time.Millisecond,
		SubscriptionName:            subscription,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	s.NoError(err)
	return consumer
}

func TestPatternSubscription(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	matching := append(s.partition(2), s.topic+"-plain")
	for _, topic := range matching {
		s.publish(s.producer(pulsar.ProducerOptions{Topic: topic}), topic)
	}
	s.topic = "persistent://" + s.namespace + "/other"
	s.publish(s.producer(plainProducer), "other")
	s.ElementsMatch(matching, texts(s.receive(s.subscribeToPattern().Receive, 3)))
	s.Empty(s.subscriptions())
}

func TestPatternFindsNewTopics(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.publish(s.producer(plainProducer), "m0")
	consumer := s.subscribeToPattern()
	s.expect(consumer.Receive, "m0")
	s.topic += "-new"
	s.expectOnly(consumer.Receive, s.producer(plainProducer))
}

func TestPartitionsAdded(t *testing.T) {
	s := begin(t)
	s.partition(2)
	consumer := s.subscribe(pulsar.ConsumerOptions{
		AutoDiscoveryPeriod:         100 * time.Millisecond,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	producer := s.producer(pulsar.ProducerOptions{PartitionsAutoDiscoveryInterval: 100 * time.Millisecond})
	s.admin(http.MethodPost, "partitions", "4", nil)
	seen := map[string]bool{}
	s.eventually("messages by way of 4 partitions", func() bool {
		seen[s.expectOnly(consumer.Receive, producer)[0].Topic()] = true
		return len(seen) == 4
	})
}

func TestUnloadUnderLoad(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{ReceiverQueueSize: 10})
	producer := s.producer(pulsar.ProducerOptions{SendTimeout: -1})
	for start := 0; start < 60; start += 20 {
		s.publish(producer, numbered(start, start+20)...)
		s.admin(http.MethodPut, "unload", "", nil)
	}
	s.publish(producer, end)
	// Unacked messages come again.
	var seen []string
	for !slices.Contains(seen, end) {
		if text := texts(s.receive(consumer.Receive, 1))[0]; !slices.Contains(seen, text) {
			seen = append(seen, text)
		}
	}
	s.Equal(append(numbered(0, 60), end), seen)
}

func TestAdvertisedListener(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(plainConsumer)
	s.client = s.newClient(pulsar.ClientOptions{URL: serviceURL, ListenerName: "relayed"})
	// On loopback the client is sent through its service URL, so only a refusal shows.
	s.expectOnly(consumer.Receive, s.producer(plainProducer))
	s.client = s.newClient(pulsar.ClientOptions{URL: serviceURL, ListenerName: "unknown", OperationTimeout: time.Second})
	_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic})
	s.Error(err)
}

func TestLegacyTopicName(t *testing.T) {
	s := begin(t)
	namespace := "public/standalone/" + s.name
	_, err := call(http.MethodPut, webURL+"/admin/namespaces/"+namespace, "", "")
	s.NoError(err)
	s.topic = "persistent://" + namespace + "/topic"
	consumer := s.subscribe(plainConsumer)
	s.publish(s.producer(plainProducer), "m0")
	s.client = s.connect(webURL)
	s.expectOnly(consumer.Receive, s.producer(plainProducer), "m0")
}
