# Copy tackroom.env.example to .env, fill it in, and run `docker compose up --build --detach` in this folder.
name: tackroom

x-tackroom: &tackroom
  build: { context: .., dockerfile: deploy/Dockerfile }
  env_file: .env
  environment:
    TACKROOM_DATABASE_URL: postgresql://tackroom:${POSTGRES_PASSWORD:?Set it in .env}@postgres/tackroom
    TACKROOM_REDIS_URL: redis://redis:6379/0
    TACKROOM_STORAGE_URL: ${TACKROOM_STORAGE_URL:-file:///files}
    # A proxy on the host reaches the container from the network's gateway.
    TACKROOM_PROXIES: 172.29.77.1
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  init: true
  restart: unless-stopped
  # Longer than a worker takes to drain and to hand back.
  stop_grace_period: 45s
  cap_drop: [ALL]
  # Docker's own filters forbid the namespaces and mounts that bubblewrap needs. Without these three
  # lines agents get the Landlock sandbox, which cannot run outside harnesses.
  security_opt:
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

services:
  dashboard:
    <<: *tackroom
    ports: ["127.0.0.1:8000:8000"]
    volumes: [data:/data, files:/files, agents:/agents]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *tackroom
    command: [worker, --slots, "16"]
    volumes: [files:/files]
    deploy: { replicas: 2 }

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tackroom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: { test: [CMD, pg_isready, --host, 127.0.0.1, --username, tackroom], interval: 2s, retries: 30 }
    restart: unless-stopped

  redis:
    image: redis:7
    # It only wakes workers, so it keeps nothing.
    command: [redis-server, --save, ""]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 2s, retries: 30 }
    restart: unless-stopped

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.77.0/24, gateway: 172.29.77.1 }]

volumes:
  agents:
  data:
  files:
  postgres:
