# Recording rules and alerts for boards that run `jetgauge serve`. See docs/fleet.md.
#
# Every window holds at least two samples at any scrape interval from 1 s to 60 s.
# Aggregations use `without`, so that your own target labels (site, room) reach the alerts.
groups:
  - name: jetgauge
    interval: 30s
    rules:
      # From the counters, which see the bursts between scrapes.
      - record: jetgauge:gpu_utilization:ratio_rate3m
        expr: rate(jetgauge_gpu_busy_seconds_total[3m]) / (rate(jetgauge_gpu_observed_seconds_total[3m]) > 0)

      - record: jetgauge:memory_available:ratio
        expr: jetgauge_memory_available_bytes / (jetgauge_memory_total_bytes > 0)

      - record: jetgauge:thermal_headroom_celsius:min
        expr: min without (sensor) (jetgauge_temperature_throttle_celsius - jetgauge_temperature_celsius)

      # A board that pushes its samples leaves no `up == 0` when it dies: its series just end.
      # So this rule reads its own output, to remember each board for a day.
      - record: jetgauge:last_seen:timestamp_seconds
        expr: |
          max without (platform, model, module, l4t, simulated) (timestamp(jetgauge_board_info))
          or on (job, instance)
          last_over_time(jetgauge:last_seen:timestamp_seconds[1h]) > time() - 86400

      # A fanless board, or a fan with no tachometer wire, reads 0 rpm for ever. That is no stall.
      - record: jetgauge:fan_has_turned:bool
        expr: group without () (jetgauge_fan_speed_rpm > 0) or last_over_time(jetgauge:fan_has_turned:bool[1h])

      - record: jetgauge:power_mode_by_module:info
        expr: |
          jetgauge_power_mode_info
          * on (job, instance) group_left (module) topk by (job, instance) (1, jetgauge_board_info{module!=""})

      # The mode of more than half of a job's boards with that module, if there is one.
      - record: jetgauge:usual_power_mode:boards
        expr: |
          count by (job, module, mode) (jetgauge:power_mode_by_module:info)
          > on (job, module) group_left count by (job, module) (jetgauge:power_mode_by_module:info) / 2

      # Heat follows power by minutes, so both are means.
      - record: jetgauge:hottest_celsius:avg5m
        expr: max without (sensor) (avg_over_time(jetgauge_temperature_celsius[5m]))

      # A board's power, once for each set of peers that it is in: all of its module, and those in its band of
      # power. A band ends at 1.5 times its start. There are two staggered series of them, or an edge would part peers.
      - record: jetgauge:power_by_peers_watts:avg5m
        expr: |
          (
            count_values without () ("band", floor(2.5 * ln(avg_over_time(jetgauge_board_power_watts[5m]))))
            or count_values without () ("band", round(2.5 * ln(avg_over_time(jetgauge_board_power_watts[5m]))) + 0.5)
            or group without () (jetgauge_board_power_watts)
          )
          * ignoring (band) group_left avg_over_time(jetgauge_board_power_watts[5m])
          * on (job, instance) group_left (module) topk by (job, instance) (1, jetgauge_board_info{module!=""})

      - record: jetgauge:hottest_by_peers_celsius:avg5m
        expr: 0 * jetgauge:power_by_peers_watts:avg5m + ignoring (band, module) group_left jetgauge:hottest_celsius:avg5m

      # Above the median of at least three peers, whose median power is not much less than the board's.
      - record: jetgauge:hotter_than_peers_celsius:max
        expr: |
          max without (band) (
            (
              jetgauge:hottest_by_peers_celsius:avg5m
              - on (job, module, band) group_left quantile by (job, module, band) (0.5, jetgauge:hottest_by_peers_celsius:avg5m)
            )
            and jetgauge:power_by_peers_watts:avg5m
              <= on (job, module, band) group_left 1.15 * quantile by (job, module, band) (0.5, jetgauge:power_by_peers_watts:avg5m)
            and on (job, module, band) count by (job, module, band) (jetgauge:hottest_by_peers_celsius:avg5m) >= 3
          )

      - alert: JetgaugeBoardDown
        expr: up{job="jetgauge"} == 0 or time() - jetgauge:last_seen:timestamp_seconds > 150
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} sends no metrics."
          description: Check its power, its network and its exporter. For a retired board, this ends after a day.

      - alert: JetgaugeSourceStale
        expr: jetgauge_source_up == 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.source }} source on {{ $labels.instance }} delivers no fresh data."
          description: Run `jetgauge doctor` on the board, which names the cause and the fix.

      - alert: JetgaugeNearTripPoint
        expr: jetgauge:thermal_headroom_celsius:min < 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is within 5 °C of the temperature at which it slows down."
          description: Check the fan and the airflow, or choose a lower power mode.

      # `for` outlasts the cooling of a board whose work has just ended.
      - alert: JetgaugeHotterThanPeers
        expr: jetgauge:hotter_than_peers_celsius:max > 15
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} is {{ $value | printf "%.0f" }} °C hotter than its peers at like power.'
          description: Check its fan, the seat of its heat sink, and the air around it.

      # Throttling comes and goes by the second. `for` outlasts the window, so one blip stays quiet.
      # A card at its power limit works as designed.
      - alert: JetgaugeThrottling
        expr: |
          max without (device) (max_over_time(jetgauge_thermal_throttled[2m])) == 1
          or max without (reason) (max_over_time(jetgauge_gpu_throttled{reason=~"thermal|hardware|power_brake"}[2m])) == 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} lowers its clocks to protect itself."
          description: Improve the cooling or lighten the load. On a discrete card, check the power supply too.

      - alert: JetgaugeOverCurrent
        expr: sum without (alarm) (increase(jetgauge_overcurrent_events_total{alarm!="oc3"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} had over-current events in the last 10 minutes."
          description: Each one cuts the clocks. Use the rated power supply, or choose a power mode with a budget.

      - alert: JetgaugeMemoryExhausted
        expr: jetgauge:memory_available:ratio < 0.05
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has under 5% of its RAM left."
          description: Find the largest process with `jetgauge top`, and shrink its model or batch before it is killed.

      - alert: JetgaugeFanStalled
        expr: jetgauge_fan_speed_rpm == 0 and jetgauge_fan_pwm_ratio > 0.3 and jetgauge:fan_has_turned:bool
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The fan {{ $labels.fan }} on {{ $labels.instance }} is driven, but has stopped."
          description: Check its plug and clear its blades, or replace it.

      # Throttling that a source reports has its own alert, or is a card's ordinary power limit.
      - alert: JetgaugeClockUnderCeiling
        expr: |
          (
            avg_over_time(jetgauge_gpu_frequency_hertz[3m]) < 0.8 * jetgauge_gpu_frequency_max_hertz
            and jetgauge:gpu_utilization:ratio_rate3m > 0.9
          )
          unless on (job, instance) max_over_time(jetgauge_thermal_throttled[3m]) == 1
          unless on (job, instance, gpu) max_over_time(jetgauge_gpu_throttled[3m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is busy, yet runs under 80% of its clock's ceiling."
          description: Run `jetgauge doctor` on the board. On a Jetson, `sudo jetson_clocks` holds the clocks at their ceilings.

      # Modes are compared by name and within one module, since both differ between modules.
      - alert: JetgaugePowerModeUnlikePeers
        expr: |
          (jetgauge:power_mode_by_module:info unless on (job, module, mode) jetgauge:usual_power_mode:boards)
          * on (job, module) group_left (usual_mode)
          label_replace(jetgauge:usual_power_mode:boards, "usual_mode", "$1", "mode", "(.*)")
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} is in mode {{ $labels.mode }}, and most of its peers are in {{ $labels.usual_mode }}."
          description: Run `jetgauge doctor` on the board for the mode's number, and set it with `sudo nvpmodel -m NUMBER`.

      # Not increase(): a short run may be scraped only once, with its errors already counted.
      - alert: JetgaugeLoadWrongResults
        expr: max_over_time(jetgauge_load_errors_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A load on {{ $labels.instance }} computed wrong results."
          description: Take the board out of service, check its power supply and cooling, and run the load again.
