package compat

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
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

func (s *scenario) fillConsumedLedgers(minutes, megabytes, count int, filler ...string) {
	s.ownNamespace()
	limits := fmt.Sprintf(`{"retentionTimeInMinutes": %d, "retentionSizeInMB": %d}`, minutes, megabytes)
	s.policy(http.MethodPost, "retention", limits)
	s.subscribe(plainConsumer).Close()
	var all []string
	for _, text := range numbered(0, count) {
		ledger := append([]string{text}, filler...)
		s.publishOnce(ledger...)
		all = append(all, ledger...)
		// Space is given back a ledger at a time, and an unload ends the ledger.
		s.admin(http.MethodPut, "unload", "", nil)
	}
	consumer := s.subscribe(plainConsumer)
	s.ackEvery(1, consumer, s.expect(consumer.Receive, all...))
	s.awaitBacklog(0)
	consumer.Close()
	s.publish(s.producer(plainProducer), end)
}

func (s *scenario) takesAMinute(start time.Time, what string, condition func() bool) {
	time.Sleep(45 * time.Second)
	s.eventually(what, condition)
	s.GreaterOrEqual(time.Since(start), time.Minute)
}

func (s *scenario) publishOnce(texts ...string) {
	producer := s.producer(plainProducer)
	s.publish(producer, texts...)
	producer.Close()
}

func TestRetention(t *testing.T) {
	s := begin(t)
	s.fillConsumedLedgers(-1, -1, 2)
	// Longer than the broker's pause between checks.
	time.Sleep(1500 * time.Millisecond)
	s.Equal("m0", s.oldest(false))
	s.admin(http.MethodPost, "retention", `{"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}`, nil)
	s.eventually("m0 to go", func() bool { return s.oldest(false) != "m0" })
	s.expect(s.subscribe(plainConsumer).Receive, end)
}

func TestRetentionBySize(t *testing.T) {
	s := begin(t)
	s.fillConsumedLedgers(-1, 1, 4, strings.Repeat("x", 600_000))
	// The fewest ledgers that hold a megabyte stay.
	s.eventually("two ledgers to go", func() bool { return s.oldest(false) == "m2" })
	time.Sleep(1500 * time.Millisecond)
	s.Equal("m2", s.oldest(false))
}

func TestRetentionByTime(t *testing.T) {
	s, start := begin(t), time.Now()
	s.fillConsumedLedgers(1, -1, 2)
	s.takesAMinute(start, "m0 to go", func() bool { return s.oldest(false) != "m0" })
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
		consumer := s.subscribe(plainConsumer)
		s.publishOnce(numbered(0, 200)...)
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

func TestBacklogQuotaByAge(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	const route = "backlogQuota?backlogQuotaType=message_age"
	const name = "ProducerBlockedQuotaExceededException"
	s.subscribe(plainConsumer).Close()
	s.publishOnce(numbered(0, 10)...)
	// Pulsar takes a backlog's age from its ledger's end.
	s.admin(http.MethodPut, "unload", "", nil)
	s.policy(http.MethodPost, route, `{"limitTime": 1, "policy": "producer_exception"}`)
	s.eventually("a refusal", func() bool { return s.refusesProducer(name, plainProducer) })
	consumer := s.subscribe(plainConsumer)
	s.ackEvery(1, consumer, s.expect(consumer.Receive, numbered(0, 10)...))
	s.eventually("room", func() bool { return !s.refusesProducer(name, plainProducer) })
}

func TestSubscriptionExpiry(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.policy(http.MethodPost, "subscriptionExpirationTime", "1")
	consumer, start := s.subscribe(plainConsumer), time.Now()
	s.subscribe(pulsar.ConsumerOptions{SubscriptionName: "left"}).Close()
	s.takesAMinute(start, "expiry", func() bool { return !slices.Contains(s.subscriptions(), "left") })
	s.expectOnly(consumer.Receive, s.producer(plainProducer))
}

func TestInactiveTopicDeleted(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	kept, idle := s.topic, s.topic+"-idle"
	s.subscribe(plainConsumer).Close()
	for _, s.topic = range []string{idle, kept} {
		s.publishOnce("m0")
	}
	s.policy(http.MethodPost, "inactiveTopicPolicies", `{"inactiveTopicDeleteMode": "delete_when_no_subscriptions",
		"maxInactiveDurationSeconds": 1, "deleteWhileInactive": true}`)
	s.eventually("deletion", func() bool {
		var names []string
		s.rest(http.MethodGet, "namespaces/"+s.namespace+"/topics", "", &names)
		return slices.Equal(names, []string{kept})
	})
	s.expect(s.subscribe(plainConsumer).Receive, "m0")
	s.topic = idle
	s.expectOnly(s.subscribe(plainConsumer).Receive, s.producer(plainProducer))
}
