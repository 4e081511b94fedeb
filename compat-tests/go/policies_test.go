package compat

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func (s *scenario) oldest(compacted bool) string {
	reader := s.createReader(pulsar.ReaderOptions{StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: compacted})
	defer reader.Close()
	return texts(s.receive(reader.Next, 1))[0]
}

func quota(policy string) string {
	return fmt.Sprintf(`{"limitSize": 2000, "limitTime": -1, "policy": %q}`, policy)
}

func TestRetention(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.policy(http.MethodPost, "retention", `{"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}`)
	for _, text := range numbered(0, 2) {
		consumer, producer := s.subscribe(plainConsumer), s.producer(plainProducer)
		s.publish(producer, text)
		s.ackEvery(1, consumer, s.expect(consumer.Receive, text))
		s.awaitBacklog(0)
		consumer.Close()
		producer.Close()
		// Space is given back a ledger at a time, and an unload ends the ledger.
		s.admin(http.MethodPut, "unload", "", nil)
	}
	s.publish(s.producer(plainProducer), end)
	// Longer than the broker's pause between checks.
	time.Sleep(1500 * time.Millisecond)
	s.Equal("m0", s.oldest(false))
	s.admin(http.MethodPost, "retention", `{"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}`, nil)
	s.eventually("m0 to go", func() bool { return s.oldest(false) != "m0" })
	s.expect(s.subscribe(plainConsumer).Receive, end)
}

func TestMessageTtl(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.subscribe(plainConsumer).Close()
	producer := s.producer(plainProducer)
	s.publish(producer, numbered(0, 10)...)
	time.Sleep(1100 * time.Millisecond)
	s.awaitBacklog(10)
	s.policy(http.MethodPost, "messageTTL", "1")
	s.awaitBacklog(0)
	s.expectOnly(s.subscribe(plainConsumer).Receive, producer)
}

func TestBacklogQuotaBlocksProducers(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	for policy, name := range map[string]string{
		"producer_exception":    "ProducerBlockedQuotaExceededException",
		"producer_request_hold": "ProducerBlockedQuotaExceededError",
	} {
		s.topic += policy
		consumer, producer := s.subscribe(plainConsumer), s.producer(plainProducer)
		s.publish(producer, numbered(0, 200)...)
		producer.Close()
		s.admin(http.MethodPost, "backlogQuota", quota(policy), nil)
		s.eventually("a refusal", func() bool { return s.refusesProducer(name, plainProducer) })
		s.NoError(consumer.AckCumulative(s.expect(consumer.Receive, numbered(0, 200)...)[199]))
		s.eventually("room", func() bool { return !s.refusesProducer(name, plainProducer) })
		s.expectOnly(consumer.Receive, s.producer(plainProducer))
	}
}

func TestBacklogQuotaEvicts(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.policy(http.MethodPost, "backlogQuota", quota("consumer_backlog_eviction"))
	s.subscribe(plainConsumer).Close()
	s.publish(s.producer(plainProducer), numbered(0, 200)...)
	s.eventually("eviction", func() bool { return s.stats().MsgBacklog < 100 })
	consumer := s.subscribe(plainConsumer)
	first := slices.Index(numbered(0, 200), texts(s.receive(consumer.Receive, 1))[0])
	s.True(100 < first && first < 199, "the backlog starts at %d", first)
	s.expect(consumer.Receive, numbered(first+1, 200)...)
}
