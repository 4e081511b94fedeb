package compat

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

func (s *scenario) failover(name string) pulsar.Consumer {
	return s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: name})
}

func (s *scenario) shared(queue int) pulsar.Consumer {
	return s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, ReceiverQueueSize: queue})
}

func TestInitialPosition(t *testing.T) {
	s := begin(t)
	from := func(name string, position pulsar.SubscriptionInitialPosition) pulsar.Consumer {
		return s.subscribe(pulsar.ConsumerOptions{SubscriptionName: name, SubscriptionInitialPosition: position})
	}
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 5)...)
	early := from("early", pulsar.SubscriptionPositionEarliest)
	late := from("late", pulsar.SubscriptionPositionLatest)
	s.publish(producer, numbered(5, 10)...)
	s.expect(early.Receive, numbered(0, 10)...)
	s.expect(late.Receive, numbered(5, 10)...)
	// The position counts only when the subscription is created.
	late.Close()
	s.expectOnly(from("late", pulsar.SubscriptionPositionEarliest).Receive, producer, numbered(5, 10)...)
}

func TestUnsubscribe(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 5)...)
	s.Equal([]string{subscription}, s.subscriptions())
	s.NoError(consumer.Unsubscribe())
	s.Empty(s.subscriptions())
	s.expectOnly(s.subscribe(pulsar.ConsumerOptions{}).Receive, producer)
}

func TestExclusiveRefusesSecondConsumer(t *testing.T) {
	s := begin(t)
	first, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	for _, kind := range []pulsar.SubscriptionType{pulsar.Exclusive, pulsar.Shared} {
		_, err := s.trySubscribe(pulsar.ConsumerOptions{Type: kind})
		s.ErrorContains(err, "ConsumerBusy")
	}
	s.publish(producer, numbered(0, 5)...)
	s.expect(first.Receive, numbered(0, 5)...)
	first.Close()
	s.expectOnly(s.subscribe(pulsar.ConsumerOptions{}).Receive, producer, numbered(0, 5)...)
}

func TestFailoverStandbyTakesOver(t *testing.T) {
	s := begin(t)
	consumers := []pulsar.Consumer{s.failover("a"), s.failover("b")}
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 10)...)
	shares := s.gather(10, false, consumers...)
	// Which one is active depends on a hash of the topic's name.
	active := slices.IndexFunc(shares, func(share []pulsar.Message) bool { return len(share) > 0 })
	s.Equal(numbered(0, 10), texts(shares[active]))
	s.NoError(consumers[active].AckCumulative(shares[active][4]))
	s.awaitBacklog(5)
	consumers[active].Close()
	s.expectOnly(consumers[1-active].Receive, producer, numbered(5, 10)...)
}

func TestFailoverSpreadsPartitions(t *testing.T) {
	s := begin(t)
	partitions := s.partition(4)
	b, a := s.failover("b"), s.failover("a")
	for index, partition := range partitions {
		s.publish(s.producer(pulsar.ProducerOptions{Topic: partition}), fmt.Sprint("m", index))
	}
	s.ElementsMatch([]string{"m0", "m2"}, texts(s.receive(a.Receive, 2)))
	s.ElementsMatch([]string{"m1", "m3"}, texts(s.receive(b.Receive, 2)))
	a.Close()
	s.ElementsMatch([]string{"m0", "m2"}, texts(s.receive(b.Receive, 2)))
}

func TestSharedSpreadsMessages(t *testing.T) {
	s := begin(t)
	consumers := []pulsar.Consumer{s.shared(10), s.shared(10), s.shared(10)}
	s.publish(s.producer(pulsar.ProducerOptions{}), numbered(0, 300)...)
	shares := s.gather(300, true, consumers...)
	s.ElementsMatch(numbered(0, 300), texts(slices.Concat(shares...)))
	for _, share := range shares {
		s.GreaterOrEqual(len(share), 10)
	}
	s.awaitBacklog(0)
}

func TestSharedRedeliversWhenConsumerLeaves(t *testing.T) {
	s := begin(t)
	leaver, producer := s.shared(1000), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 10)...)
	s.ackEvery(2, leaver, s.expect(leaver.Receive, numbered(0, 10)...))
	s.awaitBacklog(5)
	stayer := s.shared(1000)
	leaver.Close()
	s.expectOnly(stayer.Receive, producer, stepped(1, 10, 2)...)
}

func TestSharedIdleConsumerStarvesNobody(t *testing.T) {
	s := begin(t)
	idle, worker := s.shared(5), s.shared(5)
	producer := s.batchingProducer(pulsar.ProducerOptions{BatchingMaxMessages: 50})
	s.publish(producer, numbered(0, 1000)...)
	// The idle consumer may overdraw its permits by one batch and no more.
	messages := s.receive(worker.Receive, 950)
	idle.Close()
	messages = append(messages, s.receive(worker.Receive, 50)...)
	s.ElementsMatch(numbered(0, 1000), texts(messages))
	s.expectOnly(worker.Receive, producer)
}

func TestSharedPriorities(t *testing.T) {
	s := begin(t)
	low := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, PriorityLevel: 1, ReceiverQueueSize: 100})
	high := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, PriorityLevel: 0, ReceiverQueueSize: 5})
	s.eventually("both consumers' permits", func() bool {
		permits := 0
		for _, consumer := range s.stats().Consumers {
			permits += consumer.AvailablePermits
		}
		return permits == 105
	})
	s.publish(s.producer(pulsar.ProducerOptions{}), numbered(0, 20)...)
	// The lower priority gets only what the higher has no room for.
	s.expect(low.Receive, numbered(5, 20)...)
	s.expect(high.Receive, numbered(0, 5)...)
}
