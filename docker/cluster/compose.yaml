# Three nodes, with Grafana on port 3000: docker compose -f docker/cluster/compose.yaml up
# Clients on this machine use pulsar://localhost:6651,localhost:6652,localhost:6653.
name: geminga-cluster

x-node: &node
  image: geminga
  pull_policy: never
  command: [bin/pulsar, broker, --run-bookie]
  depends_on:
    zookeeper: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 70s

services:
  zookeeper:
    image: zookeeper:3.9
    healthcheck: { test: [CMD, zkServer.sh, status], interval: 3s, retries: 20 }
    volumes: [zookeeper:/data, zookeeper-log:/datalog]
    restart: unless-stopped

  node1:
    <<: *node
    hostname: node1
    # Only one builds it, or they would race for its name.
    build: { context: ../.., dockerfile: docker/Dockerfile }
    environment:
      PULSAR_PREFIX_metadataStoreUrl: zk:zookeeper:2181
      PULSAR_PREFIX_advertisedAddress: node1
      PULSAR_PREFIX_advertisedListeners: inside:pulsar://node1:6650,outside:pulsar://localhost:6651
      PULSAR_PREFIX_bindAddresses: outside:pulsar://0.0.0.0:6660
    ports: ["127.0.0.1:6651:6660", "127.0.0.1:8081:8080"]
    volumes: [node1:/pulsar/data]

  node2:
    <<: *node
    hostname: node2
    environment:
      PULSAR_PREFIX_metadataStoreUrl: zk:zookeeper:2181
      PULSAR_PREFIX_advertisedAddress: node2
      PULSAR_PREFIX_advertisedListeners: inside:pulsar://node2:6650,outside:pulsar://localhost:6652
      PULSAR_PREFIX_bindAddresses: outside:pulsar://0.0.0.0:6660
    ports: ["127.0.0.1:6652:6660", "127.0.0.1:8082:8080"]
    volumes: [node2:/pulsar/data]

  node3:
    <<: *node
    hostname: node3
    environment:
      PULSAR_PREFIX_metadataStoreUrl: zk:zookeeper:2181
      PULSAR_PREFIX_advertisedAddress: node3
      PULSAR_PREFIX_advertisedListeners: inside:pulsar://node3:6650,outside:pulsar://localhost:6653
      PULSAR_PREFIX_bindAddresses: outside:pulsar://0.0.0.0:6660
    ports: ["127.0.0.1:6653:6660", "127.0.0.1:8083:8080"]
    volumes: [node3:/pulsar/data]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../conf/prometheus-alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ./grafana-source.yml:/etc/grafana/provisioning/datasources/geminga.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/geminga.yml:ro
      - ../../conf/grafana-dashboard.json:/dashboards/geminga.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes: { zookeeper: {}, zookeeper-log: {}, node1: {}, node2: {}, node3: {} }
