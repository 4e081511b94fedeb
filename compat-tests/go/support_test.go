// Package compat runs the scenarios with the official Go client.
//
// This file is what they share. The other languages have helpers of the same names.
package compat

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
)

const (
	// Only a failing test waits this long. It covers the clients' longest pause between reconnects.
	patience     = 90 * time.Second
	subscription = "sub"
	batchSize    = 10
	end          = "end"
)

var (
	serviceURL = os.Getenv("COMPAT_SERVICE_URL")
	webURL     = os.Getenv("COMPAT_WEB_URL")
	controlURL = os.Getenv("COMPAT_CONTROL_URL")
	secrets    = os.Getenv("COMPAT_SECRETS")
	// A kept connection would be dead after a restart.
	web = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
)

// The client's defaults.
var (
	plainProducer = pulsar.ProducerOptions{}
	plainConsumer = pulsar.ConsumerOptions{}
)

// A scenario is a client and a topic that no other test uses, with assertions that end the test.
type scenario struct {
	*require.Assertions
	t         *testing.T
	client    pulsar.Client
	name      string
	namespace string
	topic     string
	// Where the admin API is, and the token that it needs, if any.
	webURL, token string
}

// A source is a consumer's Receive or a reader's Next.
type source func(context.Context) (pulsar.Message, error)

func begin(t *testing.T) *scenario {
	s := unconnected(t)
	s.client = s.connect(serviceURL)
	return s
}

func unconnected(t *testing.T) *scenario {
	s := &scenario{Assertions: require.New(t), t: t, namespace: "public/default", webURL: webURL}
	s.name = fmt.Sprintf("go-%s-%08x", t.Name(), rand.Uint32())
	s.topic = "persistent://" + s.namespace + "/" + s.name
	return s
}

// ownNamespace moves to a topic in a new namespace, whose policies touch no other test.
func (s *scenario) ownNamespace() {
	s.namespace = "public/" + s.name
	s.topic = "persistent://" + s.namespace + "/topic"
	s.rest(http.MethodPut, "namespaces/"+s.namespace, `{"replication_clusters": ["standalone"]}`, nil)
}

func (s *scenario) policy(method, route, body string) {
	s.rest(method, "namespaces/"+s.namespace+"/"+route, body, nil)
}

func (s *scenario) connect(url string) pulsar.Client {
	return s.newClient(pulsar.ClientOptions{URL: url})
}

func (s *scenario) newClient(options pulsar.ClientOptions) pulsar.Client {
	warnings := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})
	options.Logger = log.NewLoggerWithSlog(slog.New(warnings))
	options.OperationTimeout = cmp.Or(options.OperationTimeout, patience)
	client, err := pulsar.NewClient(options)
	s.NoError(err)
	s.t.Cleanup(client.Close)
	return client
}

// producer sends each message as its own entry.
func (s *scenario) producer(options pulsar.ProducerOptions) pulsar.Producer {
	options.DisableBatching = true
	return s.createProducer(options)
}

// batchingProducer ends a batch only when it is full or flushed.
func (s *scenario) batchingProducer(options pulsar.ProducerOptions) pulsar.Producer {
	if options.BatchingMaxMessages == 0 {
		options.BatchingMaxMessages = batchSize
	}
	options.BatchingMaxPublishDelay = time.Hour
	return s.createProducer(options)
}

func (s *scenario) createProducer(options pulsar.ProducerOptions) pulsar.Producer {
	if options.Topic == "" {
		options.Topic = s.topic
	}
	producer, err := s.client.CreateProducer(options)
	s.NoError(err)
	return producer
}

// trySubscribe starts at the latest message, as the client does, unless the options say otherwise.
func (s *scenario) trySubscribe(options pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	if options.Topic == "" {
		options.Topic = s.topic
	}
	if options.SubscriptionName == "" {
		options.SubscriptionName = subscription
	}
	// With no buffer here, the receiver queue alone says how much the client fetches ahead.
	options.MessageChannel = make(chan pulsar.ConsumerMessage)
	return s.client.Subscribe(options)
}

func (s *scenario) subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	consumer, err := s.trySubscribe(options)
	s.NoError(err)
	return consumer
}

func (s *scenario) reader(start pulsar.MessageID) pulsar.Reader {
	return s.createReader(pulsar.ReaderOptions{StartMessageID: start})
}

func (s *scenario) inclusiveReader(start pulsar.MessageID) pulsar.Reader {
	return s.createReader(pulsar.ReaderOptions{StartMessageID: start, StartMessageIDInclusive: true})
}

func (s *scenario) createReader(options pulsar.ReaderOptions) pulsar.Reader {
	options.Topic = s.topic
	reader, err := s.client.CreateReader(options)
	s.NoError(err)
	return reader
}

// partition creates the topic with partitions, and returns their names.
func (s *scenario) partition(count int) (names []string) {
	s.admin(http.MethodPut, "partitions", strconv.Itoa(count), nil)
	for index := range count {
		names = append(names, fmt.Sprintf("%s-partition-%d", s.topic, index))
	}
	return names
}

func (s *scenario) admin(method, route, body string, answer any) {
	s.rest(method, strings.Replace(s.topic, "://", "/", 1)+"/"+route, body, answer)
}

func (s *scenario) rest(method, route, body string, answer any) {
	data, err := call(method, s.webURL+"/admin/v2/"+route, body, s.token)
	s.NoError(err)
	if answer != nil {
		s.NoError(json.Unmarshal(data, answer))
	}
}

func (s *scenario) subscriptions() (names []string) {
	s.admin(http.MethodGet, "subscriptions", "", &names)
	return names
}

type subscriptionStats struct {
	MsgBacklog             int
	SubscriptionProperties map[string]string
	Consumers              []struct {
		AvailablePermits, UnackedMessages, MsgOutCounter int
		ConsumerName                                     string
		Metadata                                         map[string]string
	}
}

type topicStats struct {
	TopicEpoch, WaitingPublishers int
	Subscriptions                 map[string]subscriptionStats
}

func (s *scenario) topicStats() (stats topicStats) {
	s.admin(http.MethodGet, "stats", "", &stats)
	return stats
}

func (s *scenario) stats() subscriptionStats {
	topic := s.topicStats()
	s.Contains(topic.Subscriptions, subscription)
	return topic.Subscriptions[subscription]
}

// refusesProducer says whether creation fails with the named error. Any other error ends the test.
func (s *scenario) refusesProducer(name string, options pulsar.ProducerOptions) bool {
	options.Topic = s.topic
	producer, err := s.client.CreateProducer(options)
	return s.refused(name, producer, err)
}

func (s *scenario) refusesConsumer(name string, options pulsar.ConsumerOptions) bool {
	consumer, err := s.trySubscribe(options)
	return s.refused(name, consumer, err)
}

func (s *scenario) refused(name string, opened interface{ Close() }, err error) bool {
	if err == nil {
		opened.Close()
		return false
	}
	s.ErrorContains(err, name)
	return true
}

func (s *scenario) awaitBacklog(entries int) {
	s.eventually(fmt.Sprint("a backlog of ", entries), func() bool { return s.stats().MsgBacklog == entries })
}

func (s *scenario) eventually(what string, condition func() bool) {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		s.True(time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// publish sends all at once and returns the confirmed ids. A text with a colon is sent with its key.
func (s *scenario) publish(producer pulsar.Producer, texts ...string) []pulsar.MessageID {
	var messages []*pulsar.ProducerMessage
	for _, text := range texts {
		message := &pulsar.ProducerMessage{Payload: []byte(text)}
		if strings.Contains(text, ":") {
			message.Key = keyOf(text)
		}
		messages = append(messages, message)
	}
	return s.send(producer, messages...)
}

func (s *scenario) send(producer pulsar.Producer, messages ...*pulsar.ProducerMessage) []pulsar.MessageID {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	ids := make([]pulsar.MessageID, len(messages))
	outcomes := make(chan error, len(messages))
	for index, message := range messages {
		producer.SendAsync(ctx, message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			ids[index] = id
			outcomes <- err
		})
	}
	s.NoError(producer.FlushWithCtx(ctx))
	for range messages {
		select {
		case err := <-outcomes:
			s.NoError(err)
		case <-ctx.Done():
			s.FailNow("gave up waiting for a receipt")
		}
	}
	return ids
}

// receive returns the next messages, not acked.
func (s *scenario) receive(next source, count int) (messages []pulsar.Message) {
	for range count {
		message, err := within(patience, next)
		s.NoError(err, "after %d of %d messages", len(messages), count)
		messages = append(messages, message)
	}
	return messages
}

// expect asserts what comes next, and returns those messages.
func (s *scenario) expect(next source, wanted ...string) (messages []pulsar.Message) {
	for index, text := range wanted {
		message, err := within(patience, next)
		s.NoError(err, "waiting for %s", text)
		s.Equal(text, string(message.Payload()), "after %v", wanted[max(0, index-10):index])
		messages = append(messages, message)
	}
	return messages
}

// expectOnly asserts what comes next, and that a message published afterwards follows directly.
func (s *scenario) expectOnly(next source, producer pulsar.Producer, wanted ...string) []pulsar.Message {
	messages := s.expect(next, wanted...)
	s.publish(producer, end)
	return append(messages, s.expect(next, end)...)
}

func (s *scenario) ackEvery(step int, consumer pulsar.Consumer, messages []pulsar.Message) {
	for index := 0; index < len(messages); index += step {
		s.NoError(consumer.Ack(messages[index]))
	}
}

// gather reads in turns until count messages or more have come. It returns each consumer's share.
func (s *scenario) gather(count int, ack bool, consumers ...pulsar.Consumer) [][]pulsar.Message {
	shares, total := make([][]pulsar.Message, len(consumers)), 0
	s.eventually(fmt.Sprint(count, " messages"), func() bool {
		for index, consumer := range consumers {
			for range batchSize {
				message, err := within(5*time.Millisecond, consumer.Receive)
				if err != nil {
					s.ErrorIs(err, context.DeadlineExceeded)
					break
				}
				shares[index] = append(shares[index], message)
				total++
				if ack {
					s.NoError(consumer.Ack(message))
				}
			}
		}
		return total >= count
	})
	return shares
}

func within(limit time.Duration, next source) (pulsar.Message, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return next(ctx)
}

func call(method, url, body, token string) ([]byte, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s %s", method, url, response.Status, data)
	}
	return data, err
}

// restart ends the broker with SIGTERM or SIGKILL, and returns when it is ready again.
func restart(signal string) error {
	_, err := call(http.MethodPost, controlURL+"/restart/"+signal, "", "")
	return err
}

// tick returns a time whose millisecond is after every earlier publish and before every later one.
func tick() time.Time {
	time.Sleep(2 * time.Millisecond)
	defer time.Sleep(2 * time.Millisecond)
	return time.Now()
}

func numbered(start, stop int) []string {
	return stepped(start, stop, 1)
}

func stepped(start, stop, step int) (texts []string) {
	for number := start; number < stop; number += step {
		texts = append(texts, fmt.Sprint("m", number))
	}
	return texts
}

// keyed returns texts of the form key:round, each round covering every key.
func keyed(prefix string, keys, firstRound, endRound int) (texts []string) {
	for round := firstRound; round < endRound; round++ {
		for key := range keys {
			texts = append(texts, fmt.Sprintf("%s%d:%d", prefix, key, round))
		}
	}
	return texts
}

func keyOf(text string) string {
	key, _, _ := strings.Cut(text, ":")
	return key
}

func byKey(texts []string) map[string][]string {
	groups := map[string][]string{}
	for _, text := range texts {
		groups[keyOf(text)] = append(groups[keyOf(text)], text)
	}
	return groups
}

func texts(messages []pulsar.Message) (all []string) {
	for _, message := range messages {
		all = append(all, string(message.Payload()))
	}
	return all
}

// position is an id's ledger, entry and batch index.
func position(id pulsar.MessageID) []int64 {
	// For an unbatched message the client says 0 in some places and -1 in others.
	return []int64{id.LedgerID(), id.EntryID(), int64(max(0, id.BatchIdx()))}
}
