package compat

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

func TestReaderFromEarliest(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 10)...)
	reader := s.reader(pulsar.EarliestMessageID())
	s.expectOnly(reader.Next, producer, numbered(0, 10)...)
	reader.Close()
	s.eventually("the reader's subscription to go", func() bool { return len(s.subscriptions()) == 0 })
}

func TestReaderFromLatest(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 10)...)
	reader := s.reader(pulsar.LatestMessageID())
	s.False(reader.HasNext())
	s.expectOnly(reader.Next, producer)
}

func TestReaderFromLatestInclusive(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, numbered(0, 10)...)
	reader := s.inclusiveReader(pulsar.LatestMessageID())
	s.True(reader.HasNext())
	s.expectOnly(reader.Next, producer, "m9")
}

func TestReaderFromId(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 10)...)
	s.expectOnly(s.reader(ids[4]).Next, producer, numbered(5, 10)...)
}

func TestReaderFromIdInclusive(t *testing.T) {
	s := begin(t)
	producer := s.producer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 10)...)
	s.expectOnly(s.inclusiveReader(ids[4]).Next, producer, numbered(4, 10)...)
}

func TestReaderFromInsideBatch(t *testing.T) {
	s := begin(t)
	producer := s.batchingProducer(pulsar.ProducerOptions{})
	ids := s.publish(producer, numbered(0, 30)...)
	s.expect(s.inclusiveReader(ids[13]).Next, numbered(13, 30)...)
	s.expectOnly(s.reader(ids[13]).Next, producer, numbered(14, 30)...)
}

func TestReaderHasMessageAvailable(t *testing.T) {
	s := begin(t)
	reader, options := s.reader(pulsar.EarliestMessageID()), pulsar.ProducerOptions{}
	s.False(reader.HasNext())
	for _, producer := range []pulsar.Producer{s.producer(options), s.batchingProducer(options)} {
		s.publish(producer, numbered(0, 5)...)
		for _, text := range numbered(0, 5) {
			s.True(reader.HasNext())
			s.expect(reader.Next, text)
		}
		s.False(reader.HasNext())
	}
}

func TestLastMessageId(t *testing.T) {
	s := begin(t)
	consumer, options := s.subscribe(pulsar.ConsumerOptions{}), pulsar.ProducerOptions{}
	last := func() pulsar.MessageID {
		ids, err := consumer.GetLastMessageIDs()
		s.NoError(err)
		s.Len(ids, 1)
		return ids[0]
	}
	s.EqualValues(-1, last().EntryID())
	for _, producer := range []pulsar.Producer{s.producer(options), s.batchingProducer(options)} {
		ids := s.publish(producer, numbered(0, 5)...)
		s.Equal(position(ids[4]), position(last()))
	}
}
