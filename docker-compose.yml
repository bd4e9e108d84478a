# `make up` generates the keys and starts this. docs/deployment.md describes it.
name: fraudgate

x-settings: &settings
  C_FN: ${C_FN:-10}
  C_FP: ${C_FP:-1}
  C_FN_RATE: ${C_FN_RATE:-0}
  C_FP_RATE: ${C_FP_RATE:-0}
  C_REVIEW: ${C_REVIEW:-}
  C_CHALLENGE: ${C_CHALLENGE:-}
  CHALLENGE_STOP_RATE: ${CHALLENGE_STOP_RATE:-}
  CHALLENGE_ABANDON_RATE: ${CHALLENGE_ABANDON_RATE:-}
  FRAUDGATE_SCORER: ${FRAUDGATE_SCORER:-}
  FRAUDGATE_COLD_START: ${FRAUDGATE_COLD_START:-}
  FRAUDGATE_DEADLINE_MS: ${FRAUDGATE_DEADLINE_MS:-}
  FRAUDGATE_MONITOR_SECONDS: ${FRAUDGATE_MONITOR_SECONDS:-}
  # `make serve` reads the same .env. What is only for containers has a CONTAINER_ name, which it ignores.
  FRAUDGATE_API_KEYS: ${FRAUDGATE_API_KEYS:-${CONTAINER_API_KEYS:-}}
  FRAUDGATE_ADMIN_KEYS: ${FRAUDGATE_ADMIN_KEYS:-${CONTAINER_ADMIN_KEYS:-}}
  FRAUDGATE_MODEL: ${CONTAINER_MODEL:-}
  FRAUDGATE_SHADOW: ${CONTAINER_SHADOW:-}
  FRAUDGATE_POLICY: ${CONTAINER_POLICY:-}

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Name each service that uses this in deploy/prometheus.yml too.
x-service: &service
  <<: *confined
  build: .
  command: [serve, --host, 0.0.0.0, --workers, "${CONTAINER_WORKERS:-1}"]
  tmpfs: [/tmp]
  stop_grace_period: 25s # One second of draining, and 20 for accepted requests to finish.

x-replica: &replica
  <<: *service
  profiles: [postgres]
  environment:
    <<: *settings
    FRAUDGATE_LEDGER: postgresql://fraudgate@postgres/fraudgate
    FRAUDGATE_HASH_KEY: ${CONTAINER_HASH_KEY:-}
    PGPASSWORD: ${CONTAINER_POSTGRES_PASSWORD:-} # Outside the URL, it may hold any character.
  volumes: ["./models:/models:ro"]
  depends_on:
    postgres: { condition: service_healthy }

services:
  fraudgate:
    <<: *service
    environment: *settings
    ports: ["127.0.0.1:${CONTAINER_PORT:-8000}:8000"]
    volumes: ["state:/state", "./models:/models:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy:/etc/prometheus:ro
      - metrics:/prometheus

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

  postgres:
    image: postgres:17
    profiles: [postgres]
    restart: unless-stopped
    environment:
      POSTGRES_USER: fraudgate
      POSTGRES_PASSWORD: ${CONTAINER_POSTGRES_PASSWORD:-}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket file alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fraudgate]
      interval: 2s
      retries: 30

volumes:
  state:
  metrics:
  database:
