package compat

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

func (s *scenario) join(name string, queue int) pulsar.Consumer {
	return s.subscribe(pulsar.ConsumerOptions{Type: pulsar.KeyShared, Name: name, ReceiverQueueSize: queue})
}

func (s *scenario) sticky(first, last int) pulsar.ConsumerOptions {
	policy, err := pulsar.NewKeySharedPolicySticky([]int{first, last})
	s.NoError(err)
	return pulsar.ConsumerOptions{Type: pulsar.KeyShared, KeySharedPolicy: policy}
}

func TestKeySharedAutoSplit(t *testing.T) {
	s := begin(t)
	consumers := []pulsar.Consumer{s.join("a", 1000), s.join("b", 1000), s.join("c", 1000)}
	sent := keyed("k", 60, 0, 5)
	s.publish(s.producer(pulsar.ProducerOptions{}), sent...)
	all, keys := map[string][]string{}, 0
	for _, share := range s.gather(len(sent), true, consumers...) {
		s.NotEmpty(share)
		groups := byKey(texts(share))
		keys += len(groups)
		maps.Copy(all, groups)
	}
	s.Equal(60, keys)
	s.Equal(byKey(sent), all)
	s.awaitBacklog(0)
}

func TestKeySharedJoinerWaitsOnlyForMovedKeys(t *testing.T) {
	s := begin(t)
	holder, producer := s.join("a", 1000), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, keyed("old", 40, 0, 1)...)
	held := s.expect(holder.Receive, keyed("old", 40, 0, 1)...)
	joiner, fresh := s.join("b", 1000), keyed("new", 40, 0, 1)
	later := slices.Concat(keyed("old", 40, 1, 2), fresh)
	s.publish(producer, later...)

	// The new keys were published last, so they show that the moved keys were passed over.
	var atHolder, atJoiner []string
	missing := func(text string) bool { return !slices.Contains(atHolder, text) && !slices.Contains(atJoiner, text) }
	for slices.ContainsFunc(fresh, missing) {
		shares := s.gather(1, true, holder, joiner)
		atHolder = append(atHolder, texts(shares[0])...)
		atJoiner = append(atJoiner, texts(shares[1])...)
	}
	s.NotEmpty(atJoiner)
	s.NotContains(strings.Join(atJoiner, " "), "old")

	s.ackEvery(1, holder, held)
	moved := texts(s.receive(joiner.Receive, len(later)-len(atHolder)-len(atJoiner)))
	s.NotEmpty(moved)
	s.ElementsMatch(later, slices.Concat(atHolder, atJoiner, moved))
}

func TestKeySharedLeaverHandsOverInOrder(t *testing.T) {
	s := begin(t)
	leaver, producer := s.join("a", 1000), s.producer(pulsar.ProducerOptions{})
	s.publish(producer, keyed("k", 10, 0, 3)...)
	s.expect(leaver.Receive, keyed("k", 10, 0, 3)...)
	stayer := s.join("b", 1)
	s.publish(producer, keyed("k", 10, 3, 6)...)
	leaver.Close()
	s.Equal(byKey(keyed("k", 10, 0, 6)), byKey(texts(s.gather(60, true, stayer)[0])))
	s.awaitBacklog(0)
}

func TestKeySharedStickyRanges(t *testing.T) {
	s := begin(t)
	// Murmur3 slots: fig 27435, plum 43995, pear 54653, hello 64071. Both ends are inclusive.
	low, high := s.subscribe(s.sticky(0, 43995)), s.subscribe(s.sticky(54653, 65535))
	_, err := s.trySubscribe(s.sticky(43995, 50000))
	s.ErrorContains(err, "ConsumerAssignError")
	producer := s.producer(pulsar.ProducerOptions{})
	s.publish(producer, "fig:0", "pear:0", "plum:0", "hello:0")
	s.send(producer, &pulsar.ProducerMessage{Payload: []byte("ordered"), Key: "fig", OrderingKey: "hello"})
	s.publish(producer, "fig:1", "pear:1")
	s.expect(low.Receive, "fig:0", "plum:0", "fig:1")
	s.expect(high.Receive, "pear:0", "hello:0", "ordered", "pear:1")
}
