package compat

import (
	"context"
	"net/http"
	"reflect"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

// fillAndCompact leaves k1:3 to k4:3 in the compacted log, and k1:4 after it.
func (s *scenario) fillAndCompact() {
	s.subscribe(plainConsumer).Close()
	producer := s.producer(plainProducer)
	batching := s.batchingProducer(pulsar.ProducerOptions{CompressionType: pulsar.ZSTD})
	defer producer.Close()
	defer batching.Close()
	s.publish(producer, keyed("k", 5, 0, 2)...)
	s.publish(batching, keyed("k", 5, 2, 4)...)
	s.send(producer, &pulsar.ProducerMessage{Key: "k0", Payload: []byte{}})
	// Pulsar compacts only what is readable, which can lag the receipts on a new topic.
	consumer := s.subscribe(plainConsumer)
	s.receive(consumer.Receive, 20)
	consumer.Close()
	s.admin(http.MethodPut, "compaction", "", nil)
	var compaction struct{ Status string }
	s.eventually("compaction", func() bool {
		s.admin(http.MethodGet, "compaction", "", &compaction)
		return compaction.Status != "RUNNING"
	})
	s.Equal("SUCCESS", compaction.Status)
	s.publish(producer, "k1:4")
}

// live leaves out what compaction removed from a batch, which this client hands over without a payload.
func live(next source) source {
	return func(ctx context.Context) (pulsar.Message, error) {
		for {
			if message, err := next(ctx); err != nil || len(message.Payload()) > 0 {
				return message, err
			}
		}
	}
}

func TestCompactionAcrossSigkill(t *testing.T) {
	s := begin(t)
	s.fillAndCompact()

	s.NoError(restart("SIGKILL"))

	wanted := []string{"k1:3", "k2:3", "k3:3", "k4:3", "k1:4"}
	reader := s.createReader(pulsar.ReaderOptions{StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: true})
	s.expect(live(reader.Next), wanted...)
	s.False(reader.HasNext())
	compacted := s.subscribe(pulsar.ConsumerOptions{
		SubscriptionName:            "compacted",
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
		ReadCompacted:               true,
	})
	s.expectOnly(live(compacted.Receive), s.producer(plainProducer), wanted...)
	s.expect(s.subscribe(plainConsumer).Receive, keyed("k", 5, 0, 4)...)
}

func TestCompactionByThreshold(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.subscribe(plainConsumer).Close()
	s.publish(s.producer(plainProducer), keyed("k", 1, 0, 20)...)
	s.policy(http.MethodPut, "compactionThreshold", "100")
	s.eventually("compaction", func() bool { return s.oldest(true) == "k0:19" })
}

func TestTableView(t *testing.T) {
	s := begin(t)
	// The view needs a schema, which a topic takes only while it is unused.
	schema := pulsar.NewStringSchema(nil)
	s.producer(pulsar.ProducerOptions{Schema: schema}).Close()
	s.fillAndCompact()
	view, err := s.client.CreateTableView(pulsar.TableViewOptions{
		Topic:           s.topic,
		Schema:          schema,
		SchemaValueType: reflect.TypeFor[*string](),
	})
	s.NoError(err)
	defer view.Close()
	entries := map[string]string{}
	for key, value := range view.Entries() {
		entries[key] = *value.(*string)
	}
	s.Equal(map[string]string{"k1": "k1:4", "k2": "k2:3", "k3": "k3:3", "k4": "k4:3"}, entries)
	s.publish(s.producer(plainProducer), "k9:0")
	s.eventually("the new key", func() bool { return view.ContainsKey("k9") })
}
