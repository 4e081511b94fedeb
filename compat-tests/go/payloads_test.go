package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
)

var chunking = pulsar.ProducerOptions{EnableChunking: true, ChunkMaxMessageSize: 100}

// padded makes each text several chunks long.
func padded(texts []string) (long []string) {
	for _, text := range texts {
		long = append(long, text+strings.Repeat("0123456", 100))
	}
	return long
}

func (s *scenario) subscribeEveryType(options pulsar.ConsumerOptions) map[string][]pulsar.Consumer {
	subscriptions := map[string][]pulsar.Consumer{}
	for _, kind := range []pulsar.SubscriptionType{pulsar.Exclusive, pulsar.Failover, pulsar.Shared, pulsar.KeyShared} {
		options.Type, options.SubscriptionName = kind, fmt.Sprint("type", int(kind))
		consumers := []pulsar.Consumer{s.subscribe(options)}
		if kind != pulsar.Exclusive {
			consumers = append(consumers, s.subscribe(options))
		}
		subscriptions[options.SubscriptionName] = consumers
	}
	return subscriptions
}

func (s *scenario) expectOnEach(subscriptions map[string][]pulsar.Consumer, wanted []string) {
	for name, consumers := range subscriptions {
		s.ElementsMatch(wanted, texts(slices.Concat(s.gather(len(wanted), true, consumers...)...)), name)
		s.eventually("no backlog on "+name, func() bool { return s.topicStats().Subscriptions[name].MsgBacklog == 0 })
	}
}

func TestChunksOnEverySubscriptionType(t *testing.T) {
	s := begin(t)
	subscriptions, wanted := s.subscribeEveryType(plainConsumer), padded(keyed("k", 5, 0, 4))
	s.publish(s.producer(chunking), wanted...)
	s.expectOnEach(subscriptions, wanted)
}

func TestEncryptionOnEverySubscriptionType(t *testing.T) {
	s := begin(t)
	keys := crypto.NewFileKeyReader(secrets+"/message.pub", secrets+"/message.key")
	subscriptions := s.subscribeEveryType(pulsar.ConsumerOptions{
		Decryption: &pulsar.MessageDecryptionInfo{KeyReader: keys},
	})
	keyless := s.subscribe(pulsar.ConsumerOptions{Decryption: &pulsar.MessageDecryptionInfo{
		ConsumerCryptoFailureAction: crypto.ConsumerCryptoFailureActionConsume,
	}})
	encrypting := pulsar.ProducerOptions{
		Encryption: &pulsar.ProducerEncryptionInfo{KeyReader: keys, Keys: []string{"key"}},
	}
	wanted := keyed("secret", 10, 0, 3)
	s.publish(s.producer(encrypting), wanted[:10]...)
	s.publish(s.batchingProducer(encrypting), wanted[10:]...)
	s.expectOnEach(subscriptions, wanted)
	s.NotContains(texts(s.receive(keyless.Receive, 1))[0], "secret")
}
