package compat

import (
	"fmt"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

var sharedConsumer = pulsar.ConsumerOptions{Type: pulsar.Shared}

// sendDelayed sends one message that is due in an hour, and one for each delay. It returns when those are due.
func (s *scenario) sendDelayed(delaysMs ...int64) map[string]int64 {
	producer, due := s.producer(plainProducer), map[string]int64{}
	defer producer.Close()
	s.send(producer, &pulsar.ProducerMessage{Payload: []byte("distant"), Key: "distant", DeliverAfter: time.Hour})
	for _, delay := range delaysMs {
		text := fmt.Sprint("after", delay)
		due[text] = time.Now().UnixMilli() + delay
		s.send(producer, &pulsar.ProducerMessage{Payload: []byte(text), Key: text, DeliverAt: time.UnixMilli(due[text])})
	}
	return due
}

func (s *scenario) expectOnlyWhenDue(consumer pulsar.Consumer, due map[string]int64) {
	for len(due) > 0 {
		text := texts(s.receive(consumer.Receive, 1))[0]
		s.Contains(due, text)
		s.GreaterOrEqual(time.Now().UnixMilli(), due[text], "%s came early", text)
		delete(due, text)
	}
	s.expectOnly(consumer.Receive, s.producer(plainProducer))
}

func TestDelayedNeverEarly(t *testing.T) {
	s := begin(t)
	for _, kind := range []pulsar.SubscriptionType{pulsar.Shared, pulsar.KeyShared} {
		s.topic += "x"
		s.expectOnlyWhenDue(s.subscribe(pulsar.ConsumerOptions{Type: kind}), s.sendDelayed(700, 400, -1000))
	}
}

func TestDelayedAcrossSigkill(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(sharedConsumer)
	due := s.sendDelayed(2000, -1000)
	consumer.Close()

	s.NoError(restart("SIGKILL"))

	s.expectOnlyWhenDue(s.subscribe(sharedConsumer), due)
}

func (s *scenario) subscribeWithDeadLetters(retry bool) pulsar.Consumer {
	return s.subscribe(pulsar.ConsumerOptions{
		Type:                pulsar.Shared,
		NackRedeliveryDelay: 100 * time.Millisecond,
		RetryEnable:         retry,
		DLQ: &pulsar.DLQPolicy{
			MaxDeliveries:           2,
			RetryLetterTopic:        s.topic + "-retry",
			DeadLetterTopic:         s.topic + "-dead",
			InitialSubscriptionName: "audit",
		},
	})
}

func (s *scenario) expectDeadLetter() {
	s.awaitBacklog(0)
	// Only a subscription that was there before the letter can get it from the latest position.
	audit := s.subscribe(pulsar.ConsumerOptions{Topic: s.topic + "-dead", SubscriptionName: "audit"})
	s.Equal(s.topic, s.expect(audit.Receive, "poison")[0].Properties()["REAL_TOPIC"])
}

func TestDeadLetterTopic(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribeWithDeadLetters(false), s.producer(plainProducer)
	s.publish(producer, "poison")
	for count := range 2 {
		message := s.expect(consumer.Receive, "poison")[0]
		s.EqualValues(count, message.RedeliveryCount())
		consumer.Nack(message)
	}
	s.expectDeadLetter()
	s.expectOnly(consumer.Receive, producer)
}

func TestRetryTopic(t *testing.T) {
	s := begin(t)
	consumer := s.subscribeWithDeadLetters(true)
	s.publish(s.producer(plainProducer), "poison")
	var due int64
	for _, topic := range []string{s.topic, s.topic + "-retry", s.topic + "-retry"} {
		message := s.expect(consumer.Receive, "poison")[0]
		s.GreaterOrEqual(time.Now().UnixMilli(), due, "the retry came early")
		s.Equal(topic, message.Topic())
		due = time.Now().UnixMilli() + 200
		consumer.ReconsumeLater(message, 200*time.Millisecond)
	}
	s.expectDeadLetter()
}

func TestSubscriptionPropertiesAcrossSigkill(t *testing.T) {
	s := begin(t)
	properties := map[string]string{"team": "a"}
	s.subscribe(pulsar.ConsumerOptions{SubscriptionProperties: properties}).Close()

	s.NoError(restart("SIGKILL"))

	s.subscribe(plainConsumer)
	s.Equal(properties, s.stats().SubscriptionProperties)
}

func TestConsumerStats(t *testing.T) {
	s := begin(t)
	properties := map[string]string{"team": "a"}
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, Name: "worker", Properties: properties})
	s.publish(s.producer(plainProducer), numbered(0, 10)...)
	s.ackEvery(3, consumer, s.expect(consumer.Receive, numbered(0, 10)...))
	s.eventually("6 unacked", func() bool { return s.stats().Consumers[0].UnackedMessages == 6 })
	stats := s.stats().Consumers[0]
	s.Equal([]any{"worker", properties, 10}, []any{stats.ConsumerName, stats.Metadata, stats.MsgOutCounter})
}
