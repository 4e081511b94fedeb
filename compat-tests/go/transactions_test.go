package compat

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

const (
	inputsPerKill = 30
	stepSize      = 3
	stepTime      = 5 * time.Second
)

var neverTimingOut = pulsar.ProducerOptions{SendTimeout: -1}

func beginTransactional(t *testing.T) *scenario {
	s := unconnected(t)
	s.client = s.newClient(pulsar.ClientOptions{URL: serviceURL, EnableTransaction: true})
	return s
}

func (s *scenario) transaction(timeout time.Duration) pulsar.Transaction {
	txn, err := s.client.NewTransaction(timeout)
	s.NoError(err)
	return txn
}

func (s *scenario) sendIn(txn pulsar.Transaction, producer pulsar.Producer, texts ...string) {
	for _, text := range texts {
		s.send(producer, &pulsar.ProducerMessage{Payload: []byte(text), Transaction: txn})
	}
}

func (s *scenario) ackIn(txn pulsar.Transaction, consumer pulsar.Consumer, messages []pulsar.Message) {
	for _, message := range messages {
		s.NoError(consumer.AckWithTxn(message, txn))
	}
}

func (s *scenario) expectHeldBack(consumer pulsar.Consumer) {
	_, err := within(300*time.Millisecond, consumer.Receive)
	s.ErrorIs(err, context.DeadlineExceeded)
}

func (s *scenario) acrossTopics(finish func(pulsar.Transaction, context.Context) error, wanted ...string) {
	txn, ends := s.transaction(time.Hour), map[pulsar.Consumer]pulsar.Producer{}
	for _, create := range []func(pulsar.ProducerOptions) pulsar.Producer{s.producer, s.batchingProducer} {
		s.topic += "x"
		// A batching producer goes on naming its last transaction, so another sends the end.
		ends[s.subscribe(plainConsumer)] = s.producer(plainProducer)
		s.sendIn(txn, create(neverTimingOut), numbered(0, 5)...)
	}
	s.NoError(finish(txn, s.t.Context()))
	for consumer, producer := range ends {
		s.expectOnly(consumer.Receive, producer, wanted...)
	}
}

func TestTxnCommitAcrossTopics(t *testing.T) {
	beginTransactional(t).acrossTopics(pulsar.Transaction.Commit, numbered(0, 5)...)
}

func TestTxnAbortAcrossTopics(t *testing.T) {
	beginTransactional(t).acrossTopics(pulsar.Transaction.Abort)
}

func TestTxnAcks(t *testing.T) {
	s := beginTransactional(t)
	consumer, producer := s.subscribe(sharedConsumer), s.producer(neverTimingOut)
	s.publish(producer, numbered(0, 4)...)
	aborted, committed := s.transaction(time.Hour), s.transaction(time.Hour)
	s.ackIn(aborted, consumer, s.expect(consumer.Receive, numbered(0, 4)...))
	s.NoError(aborted.Abort(t.Context()))

	s.ackIn(committed, consumer, s.expect(consumer.Receive, numbered(0, 4)...)[:3])
	s.awaitBacklog(4)
	s.NoError(committed.Commit(t.Context()))
	s.awaitBacklog(1)
	consumer.Close()
	s.expectOnly(s.subscribe(plainConsumer).Receive, producer, "m3")
}

func TestTxnTimeout(t *testing.T) {
	s := beginTransactional(t)
	consumer, producer := s.subscribe(plainConsumer), s.producer(neverTimingOut)
	txn := s.transaction(3 * time.Second)
	s.sendIn(txn, producer, "late")
	s.expectOnly(consumer.Receive, producer)
	s.Error(txn.Commit(t.Context()))
}

func TestTxnReadCommitted(t *testing.T) {
	s := beginTransactional(t)
	consumer, producer := s.subscribe(plainConsumer), s.producer(neverTimingOut)
	committed, aborted := s.transaction(time.Hour), s.transaction(time.Hour)
	s.publish(producer, "m0")
	s.sendIn(committed, producer, "m1")
	s.sendIn(aborted, producer, "aborted")
	s.publish(producer, "m2")
	s.expect(consumer.Receive, "m0")
	s.NoError(aborted.Abort(t.Context()))
	s.expectHeldBack(consumer)
	s.NoError(committed.Commit(t.Context()))
	s.expectOnly(consumer.Receive, producer, numbered(1, 3)...)
	s.expect(s.reader(pulsar.EarliestMessageID()).Next, numbered(0, 3)...)
}

func TestTxnAcrossSigkill(t *testing.T) {
	s := beginTransactional(t)
	s.subscribe(plainConsumer).Close()
	producer := s.producer(neverTimingOut)
	committed, aborted, open := s.transaction(time.Hour), s.transaction(time.Hour), s.transaction(time.Hour)
	s.sendIn(committed, producer, "m0")
	s.sendIn(aborted, producer, "aborted")
	s.sendIn(open, producer, "m1")
	s.NoError(committed.Commit(t.Context()))
	s.NoError(aborted.Abort(t.Context()))

	s.NoError(restart("SIGKILL"))

	consumer := s.subscribe(plainConsumer)
	s.expect(consumer.Receive, "m0")
	s.expectHeldBack(consumer)
	s.sendIn(open, producer, "m2")
	s.NoError(open.Commit(t.Context()))
	s.expectOnly(consumer.Receive, producer, numbered(1, 3)...)
}

// step moves a few inputs to the output in one transaction, and says whether that was committed.
func step(client pulsar.Client, input pulsar.Consumer, output pulsar.Producer) (committed bool) {
	var messages []pulsar.Message
	for range stepSize {
		if message, err := within(5*time.Millisecond, input.Receive); err == nil {
			messages = append(messages, message)
		}
	}
	if len(messages) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), stepTime)
	defer cancel()
	txn, err := client.NewTransaction(stepTime)
	for _, message := range messages {
		if err == nil {
			_, err = output.Send(ctx, &pulsar.ProducerMessage{Payload: bytes.ToUpper(message.Payload()), Transaction: txn})
		}
		if err == nil {
			err = input.AckWithTxn(message, txn)
		}
	}
	if err == nil && txn.Commit(ctx) == nil {
		return true
	}
	// The client cannot abort a transaction in which something failed, so that one times out.
	for _, message := range messages {
		input.Nack(message)
	}
	return false
}

func TestTxnExactlyOncePipeline(t *testing.T) {
	s := beginTransactional(t)
	s.ownNamespace()
	// Without it, a send whose receipt was lost is stored twice within its transaction.
	s.policy(http.MethodPost, "deduplication", "true")
	results := pulsar.ConsumerOptions{Topic: s.topic + "-output"}
	s.subscribe(results).Close()
	output := s.producer(pulsar.ProducerOptions{Topic: results.Topic, SendTimeout: -1})
	input := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, NackRedeliveryDelay: 100 * time.Millisecond})
	feeder := s.producer(neverTimingOut)
	var commits atomic.Int64
	working, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for working.Err() == nil {
			if step(s.client, input, output) {
				commits.Add(1)
			}
		}
	}()

	kills, err := strconv.Atoi(os.Getenv("COMPAT_KILLS"))
	s.NoError(err)
	for kill := range kills {
		s.publish(feeder, numbered(kill*inputsPerKill, (kill+1)*inputsPerKill)...)
		before := commits.Load()
		s.eventually("progress", func() bool { return commits.Load() > before || s.stats().MsgBacklog == 0 })
		s.NoError(restart("SIGKILL"))
	}
	s.publish(feeder, "last")
	s.awaitBacklog(0)
	stop()
	<-stopped

	s.publish(output, end)
	consumer := s.subscribe(results)
	var got []string
	for !slices.Contains(got, end) {
		got = append(got, texts(s.receive(consumer.Receive, 1))...)
	}
	wanted := strings.Fields(strings.ToUpper(strings.Join(numbered(0, kills*inputsPerKill), " ")))
	s.ElementsMatch(append(wanted, "LAST", end), got)
}
