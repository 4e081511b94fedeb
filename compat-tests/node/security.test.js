import assert from 'node:assert/strict';
import Pulsar from 'pulsar-client';
import { eventually, expectOnly, refused, restart, scenario, secret, secretPath } from './support.js';

const DENIED = 'AuthorizationError';

function certificate(name) {
  return new Pulsar.AuthenticationTls({
    certificatePath: secretPath(`${name}.pem`),
    privateKeyPath: secretPath(`${name}.key`),
  });
}

function token(name) {
  return new Pulsar.AuthenticationToken({ token: secret(`${name}.token`) });
}

function oauth2(name) {
  return new Pulsar.AuthenticationOauth2({
    type: 'client_credentials',
    issuer_url: process.env.COMPAT_ISSUER_URL,
    private_key: secretPath(`${name}.json`),
  });
}

function basic(password) {
  return new Pulsar.AuthenticationBasic({ username: 'basic-user', password });
}

async function getsOnlyWhatIsGranted(s, role, authentication) {
  await s.ownNamespace();
  s.connect(authentication && { authentication });
  assert.ok(await refused(DENIED, s.producer()));
  await s.policy('POST', `permissions/${role}`, ['produce']);
  await eventually('the grant', async () => !(await refused(DENIED, s.producer())));
  assert.ok(await refused(DENIED, s.subscribe()));
  await s.policy('POST', `permissions/${role}`, ['produce', 'consume']);
  await eventually('the grant', async () => !(await refused(DENIED, s.subscribe())));
  const consumer = await s.subscribe();
  const producer = await s.producer();
  await expectOnly(consumer, producer, []);
  await consumer.close();
  await producer.close();
}

async function isTurnedAway(s, authentication) {
  // The client tries again until its time is up, and then does not always say why.
  s.connect({ authentication, operationTimeoutSeconds: 1 });
  await assert.rejects(s.producer(), /Failed to create producer/);
}

scenario('secure_client_certificate', async (s) => {
  await getsOnlyWhatIsGranted(s, 'certificate-user', certificate('client'));
  await isTurnedAway(s, certificate('forged'));
});

scenario('secure_token_across_sigkill', async (s) => {
  await getsOnlyWhatIsGranted(s, 'token-user', token('client'));

  await restart('SIGKILL', process.env.COMPAT_SECURE_CONTROL_URL);

  assert.equal(await refused(DENIED, s.producer()), false);
  await s.policy('DELETE', 'permissions/token-user');
  await eventually('the revocation', () => refused(DENIED, s.producer()));
  await s.policy('POST', 'permissions/token-user', ['produce']);
  await isTurnedAway(s, token('forged'));
});

scenario('secure_oauth2', async (s) => {
  await getsOnlyWhatIsGranted(s, 'oauth2-user', oauth2('oauth2'));
  await isTurnedAway(s, oauth2('oauth2-stray'));
});

scenario('secure_basic', async (s) => {
  await getsOnlyWhatIsGranted(s, 'basic-user', basic(secret('password')));
  await isTurnedAway(s, basic('wrong'));
});

scenario('secure_anonymous', (s) => getsOnlyWhatIsGranted(s, 'anonymous', null));
