import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { eventually, expect, publish, refused, restart, scenario } from './support.js';

const { definitions, cases } = JSON.parse(readFileSync(new URL('../schemas.json', import.meta.url)));
const INCOMPATIBLE = 'IncompatibleSchema';

// The client registers schemas, and leaves encoding to the application.
const AVRO_NAME_A = '\x02a';
const PROTOBUF_NAME_A = '\x0a\x01a';

function record(schemaType, name) {
  return { schemaType, schema: JSON.stringify(definitions[name]) };
}

function avro(name) {
  return record('Avro', name);
}

function registry(s, route) {
  return s.rest('GET', `schemas/${s.topic.split('://')[1]}/${route}`);
}

async function accepts(s, schema) {
  return !(await refused(INCOMPATIBLE, s.producer(schema && { schema })));
}

async function roundTrip(s, schema, text, other) {
  const consumer = await s.subscribe({ schema });
  await publish(await s.producer({ schema }), [text]);
  await expect(consumer, [text]);
  assert.equal((await registry(s, 'schema')).type, schema.schemaType.toUpperCase());
  assert.equal(await accepts(s, other), false);
  assert.ok(await refused(INCOMPATIBLE, s.subscribe({ subscription: 'other', schema: other })));
}

// Of the primitive types, the client tells the broker only of String.
scenario('schema_primitives', (s) => roundTrip(s, { schemaType: 'String' }, 'héllo', avro('base')));

scenario('schema_avro', (s) => roundTrip(s, avro('base'), AVRO_NAME_A, record('Json', 'base')));

scenario('schema_json', (s) => roundTrip(s, record('Json', 'base'), '{"name":"a"}', avro('base')));

scenario('schema_protobuf', (s) => roundTrip(s, record('Protobuf', 'base'), PROTOBUF_NAME_A, avro('base')));

scenario('schema_strategies', async (s) => {
  await s.ownNamespace();
  for (const step of cases) {
    await s.policy('PUT', 'schemaCompatibilityStrategy', step.strategy);
    s.topic += 'x';
    for (const name of step.history) assert.ok(await accepts(s, avro(name)), JSON.stringify(step));
    assert.equal(await accepts(s, avro(step.next)), step.accepted, JSON.stringify(step));
  }
});

scenario('schema_evolution_across_sigkill', async (s) => {
  await s.ownNamespace();
  await s.policy('PUT', 'schemaCompatibilityStrategy', 'BACKWARD_TRANSITIVE');
  await (await s.subscribe()).close();
  const written = { base: AVRO_NAME_A, defaulted: `${AVRO_NAME_A}\x06` };
  for (const [name, text] of Object.entries(written)) {
    const producer = await s.producer({ schema: avro(name) });
    await publish(producer, [text]);
    await producer.close();
  }

  await restart('SIGKILL');

  assert.equal(await accepts(s, avro('required')), false);
  assert.ok(await accepts(s, avro('base')));
  assert.deepEqual((await registry(s, 'schemas')).getSchemaResponses.map((found) => found.version), [0, 1]);
  await expect(await s.subscribe({ schema: avro('defaulted') }), Object.values(written));
});

scenario('schema_validation_enforced', async (s) => {
  await s.ownNamespace();
  assert.ok(await accepts(s, avro('base')));
  assert.ok(await accepts(s, null));
  await s.policy('POST', 'schemaValidationEnforced', true);
  await eventually('a refusal', async () => !(await accepts(s, null)));
  assert.ok(await accepts(s, avro('base')));
});

scenario('schema_auto_update_off', async (s) => {
  await s.ownNamespace();
  await s.policy('POST', 'isAllowAutoUpdateSchema', false);
  assert.equal(await accepts(s, avro('base')), false);
  const upload = { type: 'AVRO', schema: avro('base').schema, properties: {} };
  await s.rest('POST', `schemas/${s.namespace}/topic/schema`, upload);
  assert.ok(await accepts(s, avro('base')));
  assert.equal(await accepts(s, avro('defaulted')), false);
});
