package compat

import (
	"net/http"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

func beginDeduplicated(t *testing.T) *scenario {
	s := begin(t)
	s.ownNamespace()
	s.policy(http.MethodPost, "deduplication", "true")
	s.subscribe(plainConsumer).Close()
	return s
}

func sequenced(first int64, texts ...string) (messages []*pulsar.ProducerMessage) {
	for index, text := range texts {
		id := first + int64(index)
		messages = append(messages, &pulsar.ProducerMessage{Payload: []byte(text), SequenceID: &id})
	}
	return messages
}

// sendTwice sends the first two thirds, and then everything from another producer of the same name.
func (s *scenario) sendTwice(create func() pulsar.Producer, wanted []string) {
	for _, count := range []int{len(wanted) * 2 / 3, len(wanted)} {
		producer := create()
		s.send(producer, sequenced(0, wanted[:count]...)...)
		producer.Close()
	}
	s.expectOnly(s.subscribe(plainConsumer).Receive, s.producer(plainProducer), wanted...)
}

func TestDedupBatches(t *testing.T) {
	s := beginDeduplicated(t)
	options := pulsar.ProducerOptions{Name: "writer"}
	s.sendTwice(func() pulsar.Producer { return s.batchingProducer(options) }, numbered(0, 30))
}

func TestDedupChunks(t *testing.T) {
	s := beginDeduplicated(t)
	options := chunking
	options.Name = "writer"
	s.sendTwice(func() pulsar.Producer { return s.producer(options) }, padded(numbered(0, 3)))
}

func TestDedupAcrossSigkill(t *testing.T) {
	s := beginDeduplicated(t)
	idle := s.producer(pulsar.ProducerOptions{Name: "idle"})
	s.send(idle, sequenced(41, "first")...)
	idle.Close()
	producer, confirmed := s.producer(pulsar.ProducerOptions{SendTimeout: -1}), 0

	restarted := make(chan error, 1)
	go func() { restarted <- restart("SIGKILL") }()
	for ; len(restarted) == 0 && confirmed < mostMessages; confirmed += burst {
		s.publish(producer, numbered(confirmed, confirmed+burst)...)
	}
	s.NoError(<-restarted)

	idle = s.producer(pulsar.ProducerOptions{Name: "idle"})
	s.send(idle, sequenced(41, "repeat")...)
	s.expectOnly(s.subscribe(plainConsumer).Receive, idle, append([]string{"first"}, numbered(0, confirmed)...)...)
	s.EqualValues(42, idle.LastSequenceID())
}
