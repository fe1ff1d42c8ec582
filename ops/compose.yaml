# Everything on one machine. docs/running/deploying.md has the steps.
name: faceleaf

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    <<: *service
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Containers use kafka:19092, and programs on the host use 127.0.0.1:9092.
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
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 1m
      start_period: 2m
      start_interval: 3s
    stop_grace_period: 1m

  redis:
    <<: *service
    image: redis:8.2
    command: [redis-server, /etc/redis.conf]
    configs: [{source: redis, target: /etc/redis.conf}]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in ops/.env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 10m # a large gallery takes a while to load

  worker: &faceleaf
    <<: *service
    build: ..
    image: faceleaf:local
    pull_policy: build # never a registry's image of that name
    init: true
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    volumes: ["kernels:/var/cache/faceleaf"]
    environment:
      FACELEAF_KAFKA: kafka:19092
      FACELEAF_REDIS: redis://:${REDIS_PASSWORD:?set it in ops/.env}@redis:6379
      FACELEAF_GALLERY: ${FACELEAF_GALLERY:-faces}
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    deploy: {replicas: 2}
    stop_grace_period: 45s

  gateway:
    <<: *faceleaf
    image: faceleaf:gateway # two services cannot build one tag at once
    # Docker forwards only this machine's loopback to it. For other machines, put a proxy with TLS in front.
    command: [gateway, --host, 0.0.0.0, --behind-proxy]
    ports: ["127.0.0.1:8464:8464"]
    deploy: {replicas: 1}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as http; http.urlopen('http://127.0.0.1:8464/readyz')"]

  # Started only with `--profile cameras`, once cameras/cameras.toml names yours.
  cameras:
    <<: *faceleaf
    image: faceleaf:cameras
    profiles: [cameras]
    command: [cameras, run, /etc/faceleaf/cameras.toml]
    volumes: ["kernels:/var/cache/faceleaf", "./cameras:/etc/faceleaf:ro"]
    environment:
      FACELEAF_KAFKA: kafka:19092
      FACELEAF_GALLERY: ${FACELEAF_GALLERY:-faces}
      CAMERA_PASSWORD: ${CAMERA_PASSWORD:-}
    deploy: {replicas: 1}
    healthcheck: {disable: true} # it listens on no port; its heartbeats tell the workers how it is

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/faceleaf.json:/etc/grafana/dashboards/faceleaf.json:ro
      - grafana:/var/lib/grafana
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in ops/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/faceleaf.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"

configs:
  redis:
    content: |
      requirepass "${REDIS_PASSWORD:?set it in ops/.env}"
      appendonly yes
      save ""
      maxmemory ${REDIS_MEMORY:-4gb}
      maxmemory-policy noeviction
      rdbcompression no
      slowlog-max-len 0

volumes: {kafka: {}, redis: {}, kernels: {}, prometheus: {}, grafana: {}}
