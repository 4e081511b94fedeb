package compat

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func TestPipelinedSendsKeepOrder(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{ReceiverQueueSize: 50})
	producer := s.producer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 1000)...)
	messages := s.expectOnly(consumer.Receive, producer, numbered(0, 1000)...)
	for index, id := range ids {
		s.Equal(position(id), position(messages[index].ID()))
		s.Negative(slices.Compare(position(id), position(messages[index+1].ID())))
	}
}

func TestBatching(t *testing.T) {
	s := begin(t)
	// A queue smaller than a batch must not stall.
	consumer := s.subscribe(pulsar.ConsumerOptions{ReceiverQueueSize: 3})
	producer := s.batchingProducer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 25)...)
	messages := s.expectOnly(consumer.Receive, producer, numbered(0, 25)...)
	entries := map[[2]int64]bool{}
	for index, id := range ids {
		s.EqualValues(index%batchSize, id.BatchIdx())
		s.Equal(position(id), position(messages[index].ID()))
		entries[[2]int64{id.LedgerID(), id.EntryID()}] = true
	}
	s.Len(entries, 3)
}

func TestEveryCompression(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	for _, compression := range []pulsar.CompressionType{pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD, pulsar.SNAPPY} {
		options := pulsar.ProducerOptions{CompressionType: compression}
		for _, producer := range []pulsar.Producer{s.producer(options), s.batchingProducer(options)} {
			var sent []string
			for _, text := range numbered(0, 15) {
				sent = append(sent, strings.Repeat(fmt.Sprint(compression, " ", text, " "), 200))
			}
			s.publish(producer, sent...)
			s.expect(consumer.Receive, sent...)
		}
	}
	s.expectOnly(consumer.Receive, s.producer(pulsar.ProducerOptions{}))
}

func TestMessageMetadata(t *testing.T) {
	s := begin(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	payload := make([]byte, 256)
	for index := range payload {
		payload[index] = byte(index)
	}
	properties := map[string]string{"colour": "grün", "empty": ""}
	for name, producer := range map[string]pulsar.Producer{
		"single":  s.producer(pulsar.ProducerOptions{Name: "single"}),
		"batched": s.batchingProducer(pulsar.ProducerOptions{Name: "batched"}),
	} {
		before := tick()
		s.send(producer, &pulsar.ProducerMessage{
			Payload:     payload,
			Properties:  properties,
			Key:         "ключ",
			OrderingKey: "order",
			EventTime:   time.UnixMilli(1_600_000_000_123),
		}, &pulsar.ProducerMessage{Payload: []byte("bare")})
		after := tick()
		messages := s.receive(consumer.Receive, 2)
		full, bare := messages[0], messages[1]
		s.Equal(payload, full.Payload())
		s.Equal(properties, full.Properties())
		s.Equal("ключ", full.Key())
		s.Equal("order", full.OrderingKey())
		s.EqualValues(1_600_000_000_123, full.EventTime().UnixMilli())
		s.WithinRange(full.PublishTime(), before, after)
		s.Equal(name, full.ProducerName())
		s.Equal(s.topic, full.Topic())
		// Not empty as in the other languages: this client discards an empty unbatched message as corrupt.
		s.Equal("bare", string(bare.Payload()))
		s.Empty(bare.Properties())
		s.LessOrEqual(bare.EventTime().UnixMilli(), int64(0))
	}
}

func TestLargeMessage(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	payload := make([]byte, 5_200_000)
	_, err := rand.NewChaCha8([32]byte{}).Read(payload)
	s.NoError(err)
	s.send(producer, &pulsar.ProducerMessage{Payload: payload})
	_, err = producer.Send(context.Background(), &pulsar.ProducerMessage{Payload: make([]byte, 5_300_000)})
	s.ErrorIs(err, pulsar.ErrMessageTooLarge)
	s.True(bytes.Equal(payload, s.receive(consumer.Receive, 1)[0].Payload()), "the payload changed")
	s.expectOnly(consumer.Receive, producer)
}

func TestPartitionsKeepKeyOrder(t *testing.T) {
	s := begin(t)
	partitions := s.partition(4)
	found, err := s.client.TopicPartitions(s.topic)
	s.NoError(err)
	s.Equal(partitions, found)
	consumer, sent := s.subscribe(pulsar.ConsumerOptions{}), keyed("k", 40, 0, 5)
	s.publish(s.producer(pulsar.ProducerOptions{}), sent...)
	messages := s.receive(consumer.Receive, len(sent))
	s.Equal(byKey(sent), byKey(texts(messages)))
	homes, used := map[[2]string]bool{}, map[string]bool{}
	for _, message := range messages {
		homes[[2]string{message.Key(), message.Topic()}] = true
		used[message.Topic()] = true
	}
	s.Len(homes, 40)
	s.Equal(partitions, slices.Sorted(maps.Keys(used)))
	var stats struct{ MsgInCounter int }
	s.admin(http.MethodGet, "partitioned-stats", "", &stats)
	s.Equal(len(sent), stats.MsgInCounter)
}

func TestHttpLookup(t *testing.T) {
	s := begin(t)
	partitions := s.partition(2)
	s.client = s.connect(webURL)
	found, err := s.client.TopicPartitions(s.topic)
	s.NoError(err)
	s.Equal(partitions, found)
	for _, topic := range []string{s.topic, s.topic + "-plain"} {
		consumer, sent := s.subscribe(pulsar.ConsumerOptions{Topic: topic}), keyed("k", 10, 0, 2)
		s.publish(s.producer(pulsar.ProducerOptions{Topic: topic}), sent...)
		s.Equal(byKey(sent), byKey(texts(s.receive(consumer.Receive, len(sent)))))
	}
}
