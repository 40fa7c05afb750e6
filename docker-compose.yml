# The whole stack, on synthetic traffic: docs/dashboards.md says how to use it.

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  prefixhunter:
    <<: *confined
    build: .
    # The generator's records set the clock, so that it can send a past to learn from at once.
    command: [serve, --config, /etc/prefixhunter/prefixhunter.toml, --clock, event]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./docker/prefixhunter.toml:/etc/prefixhunter/prefixhunter.toml:ro
      - state:/var/lib/prefixhunter
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
      start_period: 60s

  # The service generates its tokens on first start. This hands each client its own, and no other.
  tokens:
    <<: *confined
    build: .
    restart: "no"
    entrypoint: [sh, -ec]
    command:
      - |
        install -m 444 /var/lib/prefixhunter/tokens/read /tokens/read/token
        install -m 444 /var/lib/prefixhunter/tokens/ingest /tokens/ingest/token
    volumes:
      - state:/var/lib/prefixhunter:ro
      - read-token:/tokens/read
      - ingest-token:/tokens/ingest
    network_mode: none
    healthcheck: { disable: true }
    depends_on:
      prefixhunter: { condition: service_healthy }

  generator:
    <<: *confined
    build: .
    entrypoint: [sh, -ec]
    command:
      - |
        export PREFIXHUNTER_INGEST_TOKEN="$$(cat /tokens/ingest/token)"
        exec prefixhunter generate --to http://prefixhunter:8080 --past 900 --scenario all --every 120
    volumes:
      - ingest-token:/tokens/ingest:ro
    healthcheck: { disable: true }
    depends_on:
      tokens: { condition: service_completed_successfully }

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://localhost:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./docker/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
      - read-token:/tokens/read:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 30s
    depends_on:
      tokens: { condition: service_completed_successfully }

  alertmanager:
    <<: *confined
    image: docker.io/prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./docker/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]
      interval: 5s
      start_period: 30s

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.1.1
    # Anyone on this machine may look. There is no admin, and so no default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./docker/grafana/datasource.yml:/etc/grafana/provisioning/datasources/prefixhunter.yml:ro
      - ./docker/grafana/provider.yml:/etc/grafana/provisioning/dashboards/prefixhunter.yml:ro
      - ./docker/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 120s
    depends_on:
      prometheus: { condition: service_healthy }

  # A cluster instead: `docker compose up site-1 site-2`. See docs/cluster.md.
  nats-secret:
    <<: *confined
    profiles: [cluster]
    build: .
    restart: "no"
    entrypoint: [sh, /etc/prefixhunter/write-nats-config.sh, /var/lib/prefixhunter]
    volumes:
      - ./docker/cluster/write-nats-config.sh:/etc/prefixhunter/write-nats-config.sh:ro
      - nats-secret:/var/lib/prefixhunter
    network_mode: none
    healthcheck: { disable: true }

  nats-1: &nats
    <<: *confined
    profiles: [cluster]
    image: docker.io/library/nats:2.9.25
    command: [--config, /secret/nats.conf, --name, nats-1]
    volumes: ["nats-secret:/secret:ro", "nats-1:/data"]
    depends_on:
      nats-secret: { condition: service_completed_successfully }
  nats-2:
    <<: *nats
    command: [--config, /secret/nats.conf, --name, nats-2]
    volumes: ["nats-secret:/secret:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    command: [--config, /secret/nats.conf, --name, nats-3]
    volumes: ["nats-secret:/secret:ro", "nats-3:/data"]

  detect: &node
    <<: *confined
    profiles: [cluster]
    build: .
    entrypoint:
      - sh
      - -ec
      - |
        export PREFIXHUNTER_CLUSTER__PASSWORD="$$(cat /secret/password)"
        exec prefixhunter serve --config /etc/prefixhunter/prefixhunter.toml "$$@"
      - sh
    command: [--role, detect]
    deploy: { replicas: 2 }
    volumes:
      - ./docker/cluster/prefixhunter.toml:/etc/prefixhunter/prefixhunter.toml:ro
      - nats-secret:/secret:ro
    depends_on: [nats-1, nats-2, nats-3, alertmanager]

  ingest-1: &ingest
    <<: *node
    command: [--role, ingest, --udp, "0.0.0.0:2055"]
    deploy: { replicas: 1 }
    ports: ["127.0.0.1:8081:8080"]
    depends_on: [detect]
  ingest-2:
    <<: *ingest
    ports: ["127.0.0.1:8082:8080"]

  site-1: &site
    <<: *confined
    profiles: [cluster]
    build: .
    command: [generate, --to, "udp://ingest-1:2055", --scenario, all, --every, "400"]
    healthcheck: { disable: true }
    depends_on:
      ingest-1: { condition: service_healthy }
  site-2:
    <<: *site
    command: [generate, --to, "udp://ingest-2:2055", --seed, "2"]
    depends_on:
      ingest-2: { condition: service_healthy }

volumes:
  nats-secret:
  nats-1:
  nats-2:
  nats-3:
  state:
  read-token:
  ingest-token:
  prometheus:
  alertmanager:
  grafana:
