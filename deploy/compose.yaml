# The manager and PostgreSQL. docs/deployment.md has the steps.
# No proxy or inbound port is needed. If you set server.public_url, `--profile https` adds Caddy.
name: vastfleet

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # which rotates

services:
  manager:
    <<: *service
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: vastfleet
    # So that 127.0.0.1 means the same here as outside: the relay is reachable, and no listener is published.
    network_mode: host
    user: ${FLEET_USER:-1000:1000}
    env_file: .env
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - type: bind
        source: ./home
        target: /var/lib/vastfleet
        bind:
          create_host_path: false
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:1236/healthz')"]
      start_period: 1m
    init: true
    stop_grace_period: 45s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536

  postgres:
    <<: *service
    image: postgres:17
    environment:
      POSTGRES_USER: vastfleet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:15432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the server does not offer while it is being set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=vastfleet]
      interval: 5s
      start_period: 1m

  caddy:
    <<: *service
    profiles: [https]
    image: caddy:2
    network_mode: host
    environment:
      FLEET_DOMAIN: ${FLEET_DOMAIN:-}
    volumes: ["./proxy/Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]

volumes:
  postgres:
  certificates:
