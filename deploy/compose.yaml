# Equipoise on PostgreSQL, behind a TLS proxy. Copy env.example to .env and fill it in, then: docker compose up --detach
name: equipoise

x-equipoise: &equipoise
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - home:/var/lib/equipoise
    - ./settings.toml:/var/lib/equipoise/settings.toml:ro

services:
  database:
    image: postgres:15
    # Whatever statements are logged, their values, which are participants and arms, are left out.
    command: [postgres, -c, log_parameter_max_length=0, -c, log_parameter_max_length_on_error=0]
    restart: unless-stopped
    environment:
      POSTGRES_DB: equipoise
      POSTGRES_PASSWORD: ${EQUIPOISE_OWNER_PASSWORD:?set it in .env}
      POSTGRES_INITDB_ARGS: --data-checksums --encoding=UTF8
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 5s
      retries: 24

  # These two run at each start and then end. The daemon never has the owner's password.
  migrate:
    <<: *equipoise
    command: [sh, -c, equipoise db upgrade && equipoise init]
    environment:
      EQUIPOISE_DATABASE_URL: postgresql://postgres:${EQUIPOISE_OWNER_PASSWORD:?set it in .env}@database/equipoise
    networks: [storage]
    depends_on:
      database: { condition: service_healthy }

  grant:
    image: postgres:15
    command: [psql, --host, database, --username, postgres, --dbname, equipoise, --file, /role.sql]
    environment:
      PGPASSWORD: ${EQUIPOISE_OWNER_PASSWORD:?set it in .env}
      EQUIPOISE_APP_PASSWORD: ${EQUIPOISE_APP_PASSWORD:?set it in .env}
    volumes: ["./role.sql:/role.sql:ro"]
    networks: [storage]
    depends_on:
      migrate: { condition: service_completed_successfully }

  equipoise:
    <<: *equipoise
    restart: unless-stopped
    stop_grace_period: 60s
    environment:
      EQUIPOISE_DATABASE_URL: postgresql://equipoise_app:${EQUIPOISE_APP_PASSWORD:?set it in .env}@database/equipoise
    env_file:
      - { path: alerts.env, required: false } # the secrets that settings.toml names
    networks: [storage, front]
    depends_on:
      grant: { condition: service_completed_successfully }

  proxy:
    image: caddy:2.11
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE, DAC_READ_SEARCH] # the second, to read a private key that a user of the host owns
    security_opt: ["no-new-privileges:true"]
    environment:
      EQUIPOISE_DOMAIN: ${EQUIPOISE_DOMAIN:?set it in .env}
      EQUIPOISE_TLS: ${EQUIPOISE_TLS:?set it in .env}
      EQUIPOISE_UPSTREAM: equipoise:8000
    ports: ["443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - ./certificates:/certificates:ro
      - proxy:/data
    tmpfs: [/config]
    networks:
      front:
        ipv4_address: 172.29.71.2 # the one address that settings.toml trusts

networks:
  storage:
    internal: true
  front:
    ipam:
      config: [{ subnet: 172.29.71.0/24, ip_range: 172.29.71.128/25, gateway: 172.29.71.1 }]

volumes:
  database:
  home:
  proxy:
