package compat

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const incompatible = "IncompatibleSchema"

type user struct {
	Name string `json:"name" avro:"name"`
	Age  int    `json:"age" avro:"age"`
}

type schemaFile struct {
	Definitions map[string]json.RawMessage
	Cases       []struct {
		Strategy, Next string
		History        []string
		Accepted       bool
	}
}

func (s *scenario) schemas() (file schemaFile) {
	data, err := os.ReadFile("../schemas.json")
	s.NoError(err)
	s.NoError(json.Unmarshal(data, &file))
	return file
}

func (s *scenario) definition(name string) string {
	return string(s.schemas().Definitions[name])
}

func (s *scenario) avro(name string) pulsar.Schema {
	return pulsar.NewAvroSchema(s.definition(name), nil)
}

func (s *scenario) registry(route string, answer any) {
	s.rest(http.MethodGet, "schemas/"+strings.TrimPrefix(s.topic, "persistent://")+"/"+route, "", answer)
}

func (s *scenario) accepts(schema pulsar.Schema) bool {
	return !s.refusesProducer(incompatible, pulsar.ProducerOptions{Schema: schema})
}

func (s *scenario) roundTrip(schema, other pulsar.Schema, kind string, value, into any) {
	consumer := s.subscribe(pulsar.ConsumerOptions{Schema: schema})
	s.send(s.producer(pulsar.ProducerOptions{Schema: schema}), &pulsar.ProducerMessage{Value: value})
	s.NoError(s.receive(consumer.Receive, 1)[0].GetSchemaValue(into))
	var registered struct{ Type string }
	s.registry("schema", &registered)
	s.Equal(kind, registered.Type)
	s.False(s.accepts(other))
	s.True(s.refusesConsumer(incompatible, pulsar.ConsumerOptions{SubscriptionName: "other", Schema: other}))
}

func TestSchemaPrimitives(t *testing.T) {
	s := begin(t)
	var text *string
	s.roundTrip(pulsar.NewStringSchema(nil), pulsar.NewInt8Schema(nil), "STRING", "héllo", &text)
	s.Equal("héllo", *text)
	s.topic += "-number"
	var number int64
	s.roundTrip(pulsar.NewInt64Schema(nil), pulsar.NewInt8Schema(nil), "INT64", int64(1<<40), &number)
	s.EqualValues(1<<40, number)
}

func TestSchemaAvro(t *testing.T) {
	s := begin(t)
	var got user
	s.roundTrip(s.avro("required"), pulsar.NewJSONSchema(s.definition("required"), nil), "AVRO", user{"a", 3}, &got)
	s.Equal(user{"a", 3}, got)
}

func TestSchemaJson(t *testing.T) {
	s := begin(t)
	var got user
	s.roundTrip(pulsar.NewJSONSchema(s.definition("required"), nil), s.avro("required"), "JSON", user{"a", 3}, &got)
	s.Equal(user{"a", 3}, got)
}

func TestSchemaProtobuf(t *testing.T) {
	s := begin(t)
	var got wrapperspb.StringValue
	s.roundTrip(pulsar.NewProtoSchema(s.definition("base"), nil), s.avro("base"), "PROTOBUF", wrapperspb.String("a"), &got)
	s.Equal("a", got.Value)
}

func TestSchemaProtobufNative(t *testing.T) {
	s := begin(t)
	var got wrapperspb.StringValue
	schema := pulsar.NewProtoNativeSchemaWithMessage(&got, nil)
	other := pulsar.NewProtoNativeSchemaWithMessage(&wrapperspb.Int64Value{}, nil)
	s.roundTrip(schema, other, "PROTOBUF_NATIVE", wrapperspb.String("a"), &got)
	s.Equal("a", got.Value)
}

func TestSchemaStrategies(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	for _, step := range s.schemas().Cases {
		s.policy(http.MethodPut, "schemaCompatibilityStrategy", strconv.Quote(step.Strategy))
		s.topic += "x"
		for _, name := range step.History {
			s.True(s.accepts(s.avro(name)), "%+v", step)
		}
		s.Equal(step.Accepted, s.accepts(s.avro(step.Next)), "%+v", step)
	}
}

func (s *scenario) publishTwoVersions(oneProducer bool) {
	s.subscribe(plainConsumer).Close()
	// The client names the schema version only in batches.
	producer := s.batchingProducer(pulsar.ProducerOptions{Schema: s.avro("base")})
	s.send(producer, &pulsar.ProducerMessage{Value: user{Name: "a"}})
	second := &pulsar.ProducerMessage{Value: user{"b", 3}}
	if oneProducer {
		second.Schema = s.avro("defaulted")
	} else {
		producer.Close()
		producer = s.batchingProducer(pulsar.ProducerOptions{Schema: s.avro("defaulted")})
	}
	s.send(producer, second)
	producer.Close()
}

// The client decodes each message by its writer's schema, which it fetches from the broker.
func (s *scenario) expectTwoVersions(schema pulsar.Schema) {
	messages := s.receive(s.subscribe(pulsar.ConsumerOptions{Schema: schema}).Receive, 2)
	for version, wanted := range []user{{Name: "a"}, {"b", 3}} {
		var got user
		s.NoError(messages[version].GetSchemaValue(&got))
		s.Equal(wanted, got)
		s.Equal(binary.BigEndian.AppendUint64(nil, uint64(version)), messages[version].SchemaVersion())
	}
}

func TestSchemaEvolutionAcrossSigkill(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.policy(http.MethodPut, "schemaCompatibilityStrategy", `"BACKWARD_TRANSITIVE"`)
	s.publishTwoVersions(false)

	s.NoError(restart("SIGKILL"))

	s.False(s.accepts(s.avro("required")))
	s.True(s.accepts(s.avro("base")))
	s.expectTwoVersions(s.avro("defaulted"))
}

func TestSchemaAutoConsume(t *testing.T) {
	s := begin(t)
	s.publishTwoVersions(false)
	s.expectTwoVersions(nil)
}

func TestSchemaMultiVersionProducer(t *testing.T) {
	s := begin(t)
	s.publishTwoVersions(true)
	s.expectTwoVersions(s.avro("defaulted"))
}

func TestSchemaValidationEnforced(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.True(s.accepts(s.avro("base")))
	s.True(s.accepts(nil))
	s.policy(http.MethodPost, "schemaValidationEnforced", "true")
	s.eventually("a refusal", func() bool { return !s.accepts(nil) })
	s.True(s.accepts(s.avro("base")))
}

func TestSchemaAutoUpdateOff(t *testing.T) {
	s := begin(t)
	s.ownNamespace()
	s.policy(http.MethodPost, "isAllowAutoUpdateSchema", "false")
	s.False(s.accepts(s.avro("base")))
	upload := fmt.Sprintf(`{"type": "AVRO", "schema": %q, "properties": {}}`, s.definition("base"))
	s.rest(http.MethodPost, "schemas/"+s.namespace+"/topic/schema", upload, nil)
	s.True(s.accepts(s.avro("base")))
	s.False(s.accepts(s.avro("defaulted")))
}
