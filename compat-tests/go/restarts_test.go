package compat

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

const (
	burst        = 20
	mostMessages = 20_000
)

func surviveRestartUnderLoad(s *scenario, signal string) {
	// The small queue leaves most messages with the broker, so they must come from its disk.
	consumer := s.subscribe(pulsar.ConsumerOptions{ReceiverQueueSize: 10})
	producer := s.producer(pulsar.ProducerOptions{SendTimeout: -1})
	confirmed := 100
	s.publish(producer, numbered(0, confirmed)...)
	s.expect(consumer.Receive, numbered(0, 50)...)

	restarted := make(chan error, 1)
	go func() { restarted <- restart(signal) }()
	for ; len(restarted) == 0 && confirmed < mostMessages; confirmed += burst {
		s.publish(producer, numbered(confirmed, confirmed+burst)...)
	}
	s.NoError(<-restarted)
	s.publish(producer, end)

	// Unacked messages come again, and a send whose receipt was lost is stored twice.
	seen := map[string]bool{}
	for _, text := range numbered(0, 50) {
		seen[text] = true
	}
	for _, wanted := range append(numbered(50, confirmed), end) {
		for !seen[wanted] {
			if text := texts(s.receive(consumer.Receive, 1))[0]; !seen[text] {
				s.Equal(wanted, text)
				seen[text] = true
			}
		}
	}
}

func TestRestartSigtermUnderLoad(t *testing.T) {
	surviveRestartUnderLoad(begin(t), "SIGTERM")
}

func TestClusterBrokerKilledUnderLoad(t *testing.T) {
	surviveRestartUnderLoad(begin(t), "broker")
}

func TestClusterBookieKilledUnderLoad(t *testing.T) {
	surviveRestartUnderLoad(begin(t), "bookie")
}

func TestClusterZookeeperKilledUnderLoad(t *testing.T) {
	surviveRestartUnderLoad(begin(t), "zookeeper")
}

func TestClusterGrownUnderLoad(t *testing.T) {
	surviveRestartUnderLoad(begin(t), "growth")
}

func TestRestartSigkillUnderLoad(t *testing.T) {
	surviveRestartUnderLoad(begin(t), "SIGKILL")
}

func TestRestartKeepsAcksAndLog(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 20)...)
	s.ackEvery(2, consumer, s.expect(consumer.Receive, numbered(0, 20)...))
	s.awaitBacklog(10)
	consumer.Close()
	producer.Close()

	s.NoError(restart("SIGTERM"))

	reader := s.reader(pulsar.EarliestMessageID())
	s.True(reader.HasNext())
	s.expect(reader.Next, numbered(0, 20)...)
	s.False(reader.HasNext())
	consumer, producer = s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	s.expectOnly(consumer.Receive, producer, stepped(1, 20, 2)...)
}

func TestRestartSigkillKeepsConfirmedAcks(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(withReceipts), s.producer(pulsar.ProducerOptions{SendTimeout: -1})
	s.publish(producer, numbered(0, 20)...)
	s.ackEvery(2, consumer, s.expect(consumer.Receive, numbered(0, 20)...))

	s.NoError(restart("SIGKILL"))

	s.expectOnly(consumer.Receive, producer, stepped(1, 20, 2)...)
}
