// Route is the log pipeline as a Go function. It stands in for Pulsar's Go SDK: it takes the same
// flag, and reads the same keys from the file that the flag names.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"

	"github.com/apache/pulsar-client-go/pulsar"
)

type instance struct {
	URL          string `json:"pulsarServiceURL"`
	Input        string `json:"sourceSpecsTopic"`
	Subscription string `json:"subscriptionName"`
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	path := flag.String("instance-conf-path", "", "the instance's settings")
	flag.Parse()
	var own instance
	must(0, json.Unmarshal(must(os.ReadFile(*path)), &own))
	client := must(pulsar.NewClient(pulsar.ClientOptions{URL: own.URL}))
	input := must(client.Subscribe(pulsar.ConsumerOptions{Topic: own.Input, SubscriptionName: own.Subscription, Type: pulsar.Shared}))
	outputs := map[string]pulsar.Producer{}
	for message := range input.Chan() {
		var entry struct{ Level, Service string }
		must(0, json.Unmarshal(message.Payload(), &entry))
		if entry.Level != "debug" {
			if outputs[entry.Service] == nil {
				options := pulsar.ProducerOptions{Topic: "logs-" + entry.Service, DisableBatching: true}
				outputs[entry.Service] = must(client.CreateProducer(options))
			}
			must(outputs[entry.Service].Send(context.Background(), &pulsar.ProducerMessage{Payload: message.Payload()}))
		}
		must(0, input.Ack(message))
	}
}
