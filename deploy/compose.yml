# One machine:  GRAFANA_PASSWORD=... docker compose -f deploy/compose.yml up --build
name: ripplekg

x-ripplekg: &ripplekg
  environment:
    RIPPLEKG_BROKER: kafka:19092
    RIPPLEKG_HTTP_HOST: 0.0.0.0
    # These three are passed on from your shell, if it has them.
    RIPPLEKG_RULES:
    RIPPLEKG_LIFETIMES:
    RIPPLEKG_REVIEW_TOKEN:
  volumes: ["data:/data"]
  depends_on:
    kafka: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen("http://127.0.0.1:9464/readyz")
    start_period: 5m
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  init: true
  restart: unless-stopped
  stop_grace_period: 15s

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      # With one copy of a record, only the disk can keep it through a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      start_period: 1m
    restart: unless-stopped

  worker:
    <<: *ripplekg
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [worker]
    deploy: {replicas: 2}

  trainer:
    <<: *ripplekg
    build: {context: .., dockerfile: deploy/Dockerfile, args: {PACKAGE: ".[train]"}}
    command: [trainer]
    ports: ["127.0.0.1:9464:9464"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/ripplekg.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/ripplekg.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/ripplekg.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  data:
  kafka:
  prometheus:
  grafana:
