# docker compose up                          exporter, a local Prometheus, one lab run, and its files in logs/
# docker compose up -d exporter              only the exporter, for a fleet's Prometheus
# docker compose run --rm jetgauge COMMAND   any command, such as `lab --contrast` or `doctor --load`
# docker compose run --rm loadgen PROFILE    one load job, which Prometheus scrapes
# docker compose run --rm report             the latest load run, as CSV and plot in logs/
#
# Settings go in .env, such as JETPACK=5. docs/containers.md lists them.
# These files use nothing newer than Compose 2.18, the last that Docker packaged for JetPack 4.
name: jetgauge

x-confined: &confined
  network_mode: host # Docker 28 breaks the bridge on JetPack 6
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  tmpfs: [/tmp]
  init: true
  logging:
    driver: local # rotated, unlike the default

# A missing path is an error, not a new folder on the host.
x-writable: &writable {type: bind, bind: {create_host_path: false}}
x-read-only: &read-only {type: bind, read_only: true, bind: {create_host_path: false}}
x-kernel-files: &kernel-files {type: volume, read_only: true, volume: {nocopy: true}}

x-mounts:
  - &sys {<<: *kernel-files, source: host-sys, target: /host/sys}
  - &debugfs {<<: *kernel-files, source: host-debugfs, target: /host/sys/kernel/debug}
  - &proc {<<: *kernel-files, source: host-proc, target: /host/proc}
  - &release {<<: *read-only, source: /etc/nv_tegra_release, target: /host/etc/nv_tegra_release}
  - &power-modes {<<: *read-only, source: /etc/nvpmodel.conf, target: /host/etc/nvpmodel.conf}
  - &power-mode {<<: *read-only, source: /var/lib/nvpmodel, target: /host/var/lib/nvpmodel}
  - &time-zone {<<: *read-only, source: /etc/localtime, target: /host/etc/localtime}
  - &logs {<<: *writable, source: ./logs, target: /work/logs}
  - &reflection {<<: *writable, source: ./reflection.txt, target: /work/reflection.txt}

# Only one service builds each tag: two would race on Docker's containerd image store.
x-exporter-image: &exporter-image
  image: jetgauge-exporter:jetpack${JETPACK:-6}
  pull_policy: never

x-with-gpu: &with-gpu
  extends: {file: compose.jetpack.yaml, service: "loadgen-${JETPACK:-6}"}
  pull_policy: never
  runtime: nvidia
  oom_score_adj: 1000 # the GPU shares the board's memory; if that runs out, the load goes first

x-as-owner: &as-owner
  cap_add: [SETUID, SETGID] # only to become the owner of logs/, which drops them
  working_dir: /work

x-from-prometheus: &from-prometheus
  JETGAUGE_PROMETHEUS: http://127.0.0.1:${JETGAUGE_PROMETHEUS_PORT:-9090}
  JETGAUGE_WAIT_FOR: http://127.0.0.1:${JETGAUGE_PROMETHEUS_PORT:-9090}/-/ready
  TZ: :/host/etc/localtime # a time means what it means on the board

services:
  exporter:
    <<: [*confined, *exporter-image]
    extends: {file: compose.jetpack.yaml, service: "exporter-${JETPACK:-6}"}
    build: {context: ., dockerfile: exporter/Dockerfile, network: host}
    restart: unless-stopped
    environment:
      JETGAUGE_SHARE_PROCESSES: ${JETGAUGE_SHARE_PROCESSES:-false}
    command: [serve, --root, /host, --source, "${JETGAUGE_SOURCE:-auto}", --listen, "${JETGAUGE_LISTEN:-0.0.0.0:9810}"]
    volumes: [*sys, *debugfs, *proc, *release, *power-modes, *power-mode]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on: [exporter]
    environment:
      EXPORTER: ${JETGAUGE_LISTEN:-127.0.0.1:9810}
      LOAD: 127.0.0.1:${JETGAUGE_LOAD_PORT:-9811}
    entrypoint:
      - /bin/sh
      - -ec
      - |
        target() { echo "- {targets: ['$$1'], labels: {instance: '$$(uname -n)'}}"; }
        target "$$EXPORTER" >/tmp/exporter.yml
        target "$$LOAD" >/tmp/load.yml
        exec /bin/prometheus "$$@"
      - prometheus
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=${JETGAUGE_RETENTION:-7d}
      - --storage.tsdb.retention.size=${JETGAUGE_RETENTION_SIZE:-1GB}
      - --web.listen-address=127.0.0.1:${JETGAUGE_PROMETHEUS_PORT:-9090}
    volumes:
      - {<<: *read-only, source: ./exporter, target: /etc/prometheus}
      - prometheus:/prometheus

  loadgen:
    <<: [*confined, *with-gpu]
    image: jetgauge-loadgen:jetpack${JETPACK:-6}
    build:
      context: .
      dockerfile: loadgen/Dockerfile
      network: host
      tags: ["${COMPOSE_PROJECT_NAME}-loadgen:latest"] # what `jetgauge load --container` runs
    restart: "no"
    depends_on: [prometheus]
    labels: {jetgauge.job: compose} # so that `jetgauge jobs` shows it
    group_add: [video]
    environment:
      JETGAUGE_EXPORTER: http://${JETGAUGE_LISTEN:-127.0.0.1:9810}
    working_dir: /work
    entrypoint: [jetgauge, load, --listen, "127.0.0.1:${JETGAUGE_LOAD_PORT:-9811}", --wait-for-scrape, 60s]
    command: [lab]
    volumes:
      - {<<: *read-only, source: ./loadgen, target: /work/loadgen}
      - kernels:/cache

  # The end of `up`: the lab's files, from what Prometheus has scraped.
  results:
    <<: [*confined, *exporter-image, *as-owner]
    restart: "no"
    depends_on:
      loadgen: {condition: service_completed_successfully} # any sooner, it might find an earlier run
    environment: *from-prometheus
    entrypoint: [as_owner.py, lab, --prometheus, "http://127.0.0.1:${JETGAUGE_PROMETHEUS_PORT:-9090}"]
    volumes: [*logs, *reflection, *time-zone]

  report:
    <<: [*confined, *exporter-image, *as-owner]
    profiles: [report]
    depends_on: [prometheus]
    environment: *from-prometheus
    entrypoint: [as_owner.py, export]
    volumes: [*logs, *time-zone]

  # Any command, for someone with only Docker. Its image is loadgen's, layer for layer.
  jetgauge:
    <<: [*confined, *with-gpu, *as-owner]
    image: jetgauge-commands:jetpack${JETPACK:-6}
    build: {context: ., dockerfile: loadgen/Dockerfile, network: host}
    profiles: [commands]
    depends_on: [exporter] # which lends the board's name, and the figures that only root may read
    environment:
      <<: *from-prometheus
      JETGAUGE_EXPORTER: http://${JETGAUGE_LISTEN:-127.0.0.1:9810}
      JETGAUGE_WAIT_FOR: http://${JETGAUGE_LISTEN:-127.0.0.1:9810}/
      JETPACK: ${JETPACK:-6}
      HOME: /tmp
    entrypoint: [as_owner.py]
    command: [--help]
    volumes:
      - {<<: *read-only, source: ., target: /work}
      - *logs
      - *reflection
      - *time-zone
      - *sys
      - *debugfs
      - *proc
      - *release
      - *power-modes
      - *power-mode

  # docker compose up -d grafana
  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    profiles: [grafana]
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      PROMETHEUS_URL: http://127.0.0.1:${JETGAUGE_PROMETHEUS_PORT:-9090}
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SERVER_HTTP_PORT: ${JETGAUGE_GRAFANA_PORT:-3000}
      # Anyone on the board may look. There is no account, and so no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/board.json
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - {<<: *read-only, source: ./dashboards/provisioning, target: /etc/grafana/provisioning}
      - {<<: *read-only, source: ./dashboards, target: /etc/grafana/dashboards}
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  kernels:
  grafana:
  # Not bind mounts, which bring along the file systems mounted below a path, and before Linux 5.12 leave them
  # writable. These bind the one file system, and `private` keeps later mounts out. Removing one deletes nothing.
  host-sys:
    driver_opts: {type: none, o: "bind,ro,private", device: /sys}
  host-debugfs:
    driver_opts: {type: none, o: "bind,ro,private", device: /sys/kernel/debug}
  host-proc:
    driver_opts: {type: none, o: "bind,ro,private", device: /proc}
