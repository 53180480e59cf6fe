# For a board behind NAT: Prometheus in agent mode scrapes the exporter on loopback, and pushes the samples.
# Every board can have this same file. The environment variable BOARD gives each its name.
global:
  scrape_interval: 15s
  external_labels:
    board: ${BOARD}

scrape_configs:
  - job_name: jetgauge
    static_configs:
      - targets: [127.0.0.1:9810]
  - job_name: jetgauge-load
    static_configs:
      - targets: [127.0.0.1:9811]

remote_write:
  - url: https://prometheus.example.org:9090/api/v1/write
    tls_config:
      ca_file: secrets/ca.pem
    basic_auth:
      username: boards
      password_file: secrets/password
    write_relabel_configs:
      # The exporter shows the GPU's processes to a local client. Remove this rule to push them too.
      - source_labels: [__name__]
        regex: jetgauge_(process|container)_.*
        action: drop
      # Without these, every board would arrive as 127.0.0.1:9810.
      - source_labels: [board]
        target_label: instance
      - regex: board
        action: labeldrop
