# One machine: Kafka, two workers, the server and an MQTT bridge. See docs/kafka.md.
name: trackseal

x-trackseal: &trackseal
  build:
    context: ..
    dockerfile: infra/Dockerfile
  environment: &environment
    TRACKSEAL_BROKER: kafka:19092
  volumes:
    # One store folder, so that all share the signing key, which the first to start makes.
    - store:/data
  depends_on:
    kafka:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 20s

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # With no replica to fall back on, a write must reach the disk before it is acknowledged.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092
      interval: 15s
      timeout: 15s
      start_period: 60s

  worker:
    <<: *trackseal
    command: worker --metrics-port 9420 --metrics-host 0.0.0.0
    deploy:
      replicas: 2
    healthcheck:
      test: python -c "from urllib.request import urlopen; urlopen('http://127.0.0.1:9420/healthz')"
      start_period: 60s

  server:
    <<: *trackseal
    command: serve --host 0.0.0.0 --port 8420 --allow-host server --no-link
    ports:
      - 127.0.0.1:8420:8420
    healthcheck:
      test: python -c "from urllib.request import urlopen; urlopen('http://127.0.0.1:8420/healthz')"
      start_period: 60s

  # It needs your fleet's broker, so it starts only with `--profile mqtt`. See mqtt.env.
  bridge:
    <<: *trackseal
    profiles: [mqtt]
    command: ingest mqtt ${MQTT_URL:-} ${MQTT_FLAGS:-}
    environment:
      <<: *environment
      TRACKSEAL_MQTT_USERNAME: ${TRACKSEAL_MQTT_USERNAME:-}
      TRACKSEAL_MQTT_PASSWORD: ${TRACKSEAL_MQTT_PASSWORD:-}

volumes:
  kafka:
  store:
