package compat

import (
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

var (
	byIndex      = pulsar.ConsumerOptions{EnableBatchIndexAcknowledgment: true}
	withReceipts = pulsar.ConsumerOptions{AckWithResponse: true}
)

func TestAckIndividual(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 20)...)
	s.ackEvery(2, consumer, s.expect(consumer.Receive, numbered(0, 20)...))
	s.awaitBacklog(10)
	consumer.Close()
	s.expectOnly(s.subscribe(pulsar.ConsumerOptions{}).Receive, producer, stepped(1, 20, 2)...)
}

func TestAckCumulative(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 20)...)
	s.NoError(consumer.AckCumulative(s.expect(consumer.Receive, numbered(0, 20)...)[11]))
	s.awaitBacklog(8)
	consumer.Close()
	s.expectOnly(s.subscribe(pulsar.ConsumerOptions{}).Receive, producer, numbered(12, 20)...)
}

func TestAckBatchIndex(t *testing.T) {
	s := begin(t)
	// A batch of 100 needs two words of ack set.
	consumer, producer := s.subscribe(byIndex), s.batchingProducer(pulsar.ProducerOptions{BatchingMaxMessages: 100})
	s.publish(producer, numbered(0, 101)...)
	s.ackEvery(2, consumer, s.expect(consumer.Receive, numbered(0, 101)...))
	s.awaitBacklog(1)
	consumer.Close()
	consumer = s.subscribe(byIndex)
	s.ackEvery(1, consumer, s.expectOnly(consumer.Receive, producer, stepped(1, 100, 2)...))
	s.awaitBacklog(0)
}

func TestAckCumulativeInsideBatch(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(byIndex), s.batchingProducer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 30)...)
	s.NoError(consumer.AckCumulative(s.expect(consumer.Receive, numbered(0, 30)...)[13]))
	s.awaitBacklog(2)
	consumer.Close()
	s.expectOnly(s.subscribe(byIndex).Receive, producer, numbered(14, 30)...)
}

func TestAckReceipts(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(withReceipts), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 20)...)
	messages := s.expect(consumer.Receive, numbered(0, 20)...)
	s.NoError(consumer.AckCumulative(messages[9]))
	s.awaitBacklog(10)
	s.ackEvery(2, consumer, messages[10:])
	s.awaitBacklog(5)
	consumer.Close()
	s.expectOnly(s.subscribe(withReceipts).Receive, producer, stepped(11, 20, 2)...)
}

func TestNegativeAckCountsRedeliveries(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, NackRedeliveryDelay: 100 * time.Millisecond})
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 3)...)
	// m2 stays unacked: only the message that was named may come again.
	messages := s.expect(consumer.Receive, numbered(0, 3)...)
	s.NoError(consumer.Ack(messages[0]))
	poison := messages[1]
	s.Zero(poison.RedeliveryCount())
	for count := 1; count <= 3; count++ {
		consumer.Nack(poison)
		poison = s.expect(consumer.Receive, "m1")[0]
		s.EqualValues(count, poison.RedeliveryCount())
	}
	s.expectOnly(consumer.Receive, producer)
}
