# Attaches the host's jtop service:
#   docker compose -f compose.yaml -f compose.jtop.yaml up
#
# Whoever reaches that socket is as good as root on the host. JETSON_STATS_VERSION must match `jtop --version`.
services:
  exporter:
    depends_on: [jtop-relay]
    volumes:
      - jtop:/host/run:ro

  # The socket is mounted here, not in the exporter, since a mounted socket dies with each restart of its service.
  jtop-relay:
    image: jetgauge-exporter:jetpack${JETPACK:-6}
    pull_policy: never
    restart: unless-stopped
    entrypoint: [relay-jtop.sh]
    network_mode: host
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    init: true
    logging: {driver: local}
    volumes:
      - {type: bind, source: /run/jtop.sock, target: /run/jtop.sock, read_only: true, bind: {create_host_path: false}}
      - jtop:/relay

volumes:
  jtop:
