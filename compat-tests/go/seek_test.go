package compat

import (
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

var inclusive = pulsar.ConsumerOptions{
	StartMessageIDInclusive: true,
	// When it groups acks, the client drops what it once acked even after a seek back.
	AckGroupingOptions: &pulsar.AckGroupingOptions{MaxSize: 1},
}

// publishApart publishes m0 to m9, with m5 the first of a later millisecond.
func (s *scenario) publishApart(producer pulsar.Producer) time.Time {
	s.publish(producer, numbered(0, 5)...)
	between := tick()
	s.publish(producer, numbered(5, 10)...)
	return between
}

func TestSeekById(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(inclusive), s.producer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 10)...)
	s.NoError(consumer.AckCumulative(s.expect(consumer.Receive, numbered(0, 10)...)[9]))
	s.awaitBacklog(0)
	s.NoError(consumer.Seek(ids[3]))
	s.expect(consumer.Receive, numbered(3, 10)...)
	// The earliest id, but with partition 0: the client refuses EarliestMessageID here.
	s.NoError(consumer.Seek(pulsar.NewMessageID(-1, -1, -1, 0)))
	s.expect(consumer.Receive, numbered(0, 10)...)
	s.NoError(consumer.Seek(ids[8]))
	s.expectOnly(consumer.Receive, producer, numbered(8, 10)...)
}

func TestSeekInsideBatch(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(inclusive), s.batchingProducer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 30)...)
	s.NoError(consumer.Seek(s.expect(consumer.Receive, numbered(0, 30)...)[13].ID()))
	s.expectOnly(consumer.Receive, producer, numbered(13, 30)...)
}

func TestSeekByTime(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	between := s.publishApart(producer)
	messages := s.expect(consumer.Receive, numbered(0, 10)...)
	s.NoError(consumer.SeekByTime(between))
	s.expect(consumer.Receive, numbered(5, 10)...)
	s.NoError(consumer.SeekByTime(between.Add(-time.Hour)))
	s.expect(consumer.Receive, numbered(0, 10)...)
	s.NoError(consumer.SeekByTime(messages[5].PublishTime()))
	s.expectOnly(consumer.Receive, producer, numbered(5, 10)...)
}

func TestSeekPastEnd(t *testing.T) {
	s := begin(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.producer(pulsar.ProducerOptions{})
	between := s.publishApart(producer)
	s.expect(consumer.Receive, numbered(0, 10)...)
	s.NoError(consumer.SeekByTime(between.Add(time.Hour)))
	s.awaitBacklog(0)
	s.expectOnly(consumer.Receive, producer)
}

func TestSeekReaderById(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 10)...)
	reader := s.inclusiveReader(pulsar.EarliestMessageID())
	s.expect(reader.Next, numbered(0, 10)...)
	s.NoError(reader.Seek(ids[3]))
	s.True(reader.HasNext())
	s.expectOnly(reader.Next, producer, numbered(3, 10)...)
}

func TestSeekReaderByTime(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	between := s.publishApart(producer)
	reader := s.reader(pulsar.EarliestMessageID())
	s.expect(reader.Next, numbered(0, 10)...)
	s.NoError(reader.SeekByTime(between))
	s.True(reader.HasNext())
	s.expectOnly(reader.Next, producer, numbered(5, 10)...)
}

func TestSeekReaderPastEnd(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	between := s.publishApart(producer)
	reader := s.reader(pulsar.EarliestMessageID())
	s.expect(reader.Next, numbered(0, 10)...)
	s.NoError(reader.SeekByTime(between.Add(time.Hour)))
	s.False(reader.HasNext())
	s.expectOnly(reader.Next, producer)
}
