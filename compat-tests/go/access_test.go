package compat

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

var exclusiveAccess = pulsar.ProducerOptions{ProducerAccessMode: pulsar.ProducerAccessModeExclusive}

func TestAccessExclusiveAcrossSigkill(t *testing.T) {
	s := begin(t)
	s.subscribe(plainConsumer).Close()
	for _, text := range numbered(0, 2) {
		holder := s.producer(exclusiveAccess)
		s.True(s.refusesProducer("ProducerFenced", exclusiveAccess))
		s.True(s.refusesProducer("ProducerBusy", plainProducer))
		s.publish(holder, text)
		holder.Close()
	}
	epoch := s.topicStats().TopicEpoch

	s.NoError(restart("SIGKILL"))

	holder := s.producer(exclusiveAccess)
	s.Greater(s.topicStats().TopicEpoch, epoch)
	s.expectOnly(s.subscribe(plainConsumer).Receive, holder, numbered(0, 2)...)
}

func TestAccessWaitForExclusive(t *testing.T) {
	s := begin(t)
	consumer, holder := s.subscribe(plainConsumer), s.producer(exclusiveAccess)
	var waiter pulsar.Producer
	created := make(chan error, 1)
	go func() {
		var err error
		waiter, err = s.client.CreateProducer(pulsar.ProducerOptions{
			Topic:              s.topic,
			ProducerAccessMode: pulsar.ProducerAccessModeWaitForExclusive,
		})
		created <- err
	}()
	s.eventually("a waiter", func() bool { return s.topicStats().WaitingPublishers == 1 })
	s.publish(holder, "m0")
	s.Empty(created)
	holder.Close()
	s.eventually("the waiter's turn", func() bool { return len(created) == 1 })
	s.NoError(<-created)
	s.expectOnly(consumer.Receive, waiter, "m0")
}
