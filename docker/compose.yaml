# One broker: docker compose -f docker/compose.yaml up
name: geminga
services:
  geminga:
    image: geminga
    build: { context: .., dockerfile: docker/Dockerfile }
    ports: ["127.0.0.1:6650:6650", "127.0.0.1:8080:8080"]
    volumes: [data:/pulsar/data]
    restart: unless-stopped
    stop_grace_period: 70s
volumes:
  data:
