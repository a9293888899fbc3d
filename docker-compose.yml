# Each role as its own service, over MinIO, with secrets that the first start generates. See docs/cluster.md.
#
#   docker compose up --build --wait --scale ingest=3 --scale query=2 --scale controller=2
#   docker compose exec gateway cat /secret/admin/password

name: sluicer

x-environment: &environment
  SLUICER_STORE: s3://sluicer/cluster
  SLUICER_CONTROLLER: controller:9400
  SLUICER_CLUSTER_SECRET_FILE: /secret/cluster/secret
  SLUICER_METRICS: 0.0.0.0:9464
  SLUICER_METRICS_TOKEN_FILE: /secret/metrics/token
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: sluicer
  AWS_SECRET_ACCESS_KEY_FILE: /secret/s3/password
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
  OTEL_METRICS_EXPORTER: none

x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  volumes:
    - cluster-secret:/secret/cluster:ro
    - metrics-token:/secret/metrics:ro
    - s3-password:/secret/s3:ro
  depends_on:
    s3:
      condition: service_healthy

x-after-secrets: &after-secrets
  secrets:
    condition: service_completed_successfully

services:
  # Each secret has a volume of its own, so a service sees only those that it needs.
  secrets:
    build: .
    command: [secrets, /secrets]
    user: root
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - admin-password:/secrets/admin
      - cluster-secret:/secrets/cluster
      - metrics-token:/secrets/metrics
      - s3-password:/secrets/s3
      - authority:/secrets/tls

  controller:
    <<: *node
    command: [serve, --role, controller]
    environment: { <<: *environment, OTEL_SERVICE_NAME: controller }

  ingest:
    <<: *node
    command: [serve, --role, ingest]
    environment: { <<: *environment, OTEL_SERVICE_NAME: ingest }

  query:
    <<: *node
    command: [serve, --role, query]
    environment: { <<: *environment, OTEL_SERVICE_NAME: query }

  enrich:
    <<: *node
    command: [serve, --role, enrich]
    environment: { <<: *environment, OTEL_SERVICE_NAME: enrich }

  transform:
    <<: *node
    command: [serve, --role, transform]
    environment: { <<: *environment, OTEL_SERVICE_NAME: transform }

  gateway:
    <<: *node
    command: [serve, --role, gateway]
    environment:
      <<: *environment
      OTEL_SERVICE_NAME: gateway
      AWS_SECRET_ACCESS_KEY_FILE: ""
      SLUICER_ADMIN_PASSWORD_FILE: /secret/admin/password
      SLUICER_TLS_NAME: gateway
      # For `docker compose exec gateway sluicer status`, and the other commands.
      SLUICER_PASSWORD_FILE: /secret/admin/password
      SLUICER_CA: /secret/tls/ca.pem
    volumes:
      - admin-password:/secret/admin:ro
      - cluster-secret:/secret/cluster:ro
      - metrics-token:/secret/metrics:ro
      - authority:/secret/tls:ro
    # Each gateway takes one port of each range. `docker compose port gateway 9200` says which.
    ports:
      - 127.0.0.1:9200-9203:9200
      - 127.0.0.1:9000-9003:9000
      - 127.0.0.1:9400-9403:9400

  s3:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder at the top of MinIO's drive is a bucket.
    entrypoint: [sh, -c, mkdir -p /data/sluicer && exec minio server /data --address :9000]
    environment:
      MINIO_ROOT_USER: sluicer
      MINIO_ROOT_PASSWORD_FILE: /secret/s3/password
      MINIO_BROWSER: "off"
      MINIO_CALLHOME_ENABLE: "off"
      MINIO_UPDATE: "off"
    volumes:
      - store:/data
      - s3-password:/secret/s3:ro
    depends_on: *after-secrets
    restart: unless-stopped
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    ports:
      - 127.0.0.1:16686:16686
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.1.0
    configs:
      - source: prometheus
        target: /etc/prometheus/prometheus.yml
    volumes:
      - metrics:/prometheus
      - metrics-token:/secret/metrics:ro
      - authority:/secret/tls:ro
    depends_on: *after-secrets
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

configs:
  prometheus:
    content: |
      scrape_configs:
        - job_name: sluicer
          scrape_interval: 15s
          scheme: https
          # Nodes are found by address, and every generated certificate has this name.
          tls_config: { ca_file: /secret/tls/ca.pem, server_name: localhost }
          authorization: { credentials_file: /secret/metrics/token }
          dns_sd_configs:
            - { names: [controller, ingest, query, enrich, transform, gateway], type: A, port: 9464, refresh_interval: 10s }
          relabel_configs:
            - { source_labels: [__meta_dns_name], target_label: service }

volumes:
  store:
  metrics:
  admin-password:
  authority:
  cluster-secret:
  metrics-token:
  s3-password:
