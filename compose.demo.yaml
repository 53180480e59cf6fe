# The simulated Orin Nano, on any machine with Docker:
#   docker compose -f compose.yaml -f compose.demo.yaml up
name: jetgauge-demo # its own volumes, so that simulated and measured data never meet

x-demo-build: &demo-build
  runtime: runc
  build:
    dockerfile: exporter/Dockerfile
    args: {BASE_IMAGE: "${JETGAUGE_EXPORTER_BASE:-ubuntu:24.04}"}

# Compose 2.18 cannot take a mount away, so an empty folder replaces each of the host's.
x-no-host: &no-host
  - {type: tmpfs, target: /host/sys}
  - {type: tmpfs, target: /host/sys/kernel/debug}
  - {type: tmpfs, target: /host/proc}
  - {type: tmpfs, target: /host/etc/nv_tegra_release}
  - {type: tmpfs, target: /host/etc/nvpmodel.conf}
  - {type: tmpfs, target: /host/var/lib/nvpmodel}
  - board:/demo

services:
  exporter:
    <<: *demo-build
    image: jetgauge-demo
    restart: "no"
    environment: {JETGAUGE_DEMO_ROOT: /demo/board}
    command: [serve, --demo, --listen, "${JETGAUGE_LISTEN:-127.0.0.1:9810}"]
    volumes: *no-host

  prometheus:
    restart: "no"

  loadgen:
    <<: *demo-build
    image: jetgauge-demo-loadgen
    environment: {JETGAUGE_DEMO_ROOT: /demo/board}
    entrypoint: [jetgauge, load, --demo, --listen, "127.0.0.1:${JETGAUGE_LOAD_PORT:-9811}", --wait-for-scrape, 60s]
    volumes: [board:/demo]

  results:
    image: jetgauge-demo

  report:
    image: jetgauge-demo

  # It is not root, and so simulates a board of its own.
  jetgauge:
    <<: *demo-build
    image: jetgauge-demo-commands
    environment: {JETGAUGE_BOARD: --demo}
    volumes: *no-host

  grafana:
    restart: "no"

volumes:
  board:
