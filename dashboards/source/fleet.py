"""Every board at once. No panel needs a recording rule, and no chart draws a line for each board."""

from __future__ import annotations

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from parts import (
    FLEET_UID,
    HEADROOM,
    RED_IF_ANY,
    Column,
    chart,
    figure,
    gpu_busy_share,
    label_variable,
    listing,
    new_dashboard,
    thermal_headroom,
)

JOBS = 'job=~"$job"'
BOARD = {"instance": "Board"}


def of(name: str, *matchers: str) -> str:
    return f"jetgauge_{name}{{{', '.join([JOBS, *matchers])}}}"


def each_board(aggregation: str, expression: str, *labels: str) -> str:
    """Prometheus repeats a pushed sample for 5 minutes, so a board must have been heard from lately."""
    return f"{aggregation} by ({', '.join(['instance', *labels])}) (({expression}) and on (instance) {HEARD})"


HEARD = f"(timestamp({of('board_info')}) > time() - 150)"
SILENT = (
    f'group by (instance) (up{{job="jetgauge", {JOBS}}} == 0 or last_over_time({of("board_info")}[$__range]))'
    f" unless on (instance) {HEARD}"
)
HARMFUL = of("gpu_throttled", 'reason=~"thermal|hardware|power_brake"')
THROTTLED = (
    f'label_replace(avg_over_time({of("thermal_throttled")}[5m]) > 0, "reason", "heat", "", "")'
    f" or avg_over_time({HARMFUL}[5m]) > 0"
)
OVER_CURRENT = f"increase({of('overcurrent_events_total')}[10m]) > 0"

MODULES = "topk by (job, instance) (1, " + of("board_info", 'module!=""') + ")"
MODES = f"({of('power_mode_info')} * on (job, instance) group_left (module) {MODULES})"
USUAL_MODES = (
    f"(count by (job, module, mode) {MODES} > on (job, module) group_left count by (job, module) {MODES} / 2)"
)
ODD_MODES = (
    f"({MODES} unless on (job, module, mode) {USUAL_MODES})"
    f' * on (job, module) group_left (usual) label_replace({USUAL_MODES}, "usual", "$1", "mode", "(.*)")'
)
POWER = (
    f"max by (instance) ({of('board_power_watts')})"
    f" or sum by (instance) (max by (instance, gpu) ({of('gpu_power_watts')}))"
)

# As in the alert JetgaugeHotterThanPeers, whose rules explain it.
WATTS = f"avg_over_time({of('board_power_watts')}[5m])"
BANDS = 'count_values by (job, instance) ("band", {})'.format
PEERS = (
    f"(({BANDS(f'floor(2.5 * ln({WATTS}))')} or {BANDS(f'round(2.5 * ln({WATTS})) + 0.5')}"
    f" or group by (job, instance) ({of('board_power_watts')}))"
    f" * on (job, instance) group_left (module) {MODULES})"
)
# To the power of 0, since a board whose labels have just changed is counted twice.
PEERS_WATTS, PEERS_CELSIUS = (
    f"({PEERS} ^ 0 * on (job, instance) group_left max by (job, instance) ({each}))"
    for each in (WATTS, f"avg_over_time({of('temperature_celsius')}[5m])")
)
SET = "(job, module, band)"
HOTTER = (
    f"({PEERS_CELSIUS} - on {SET} group_left quantile by {SET} (0.5, {PEERS_CELSIUS}))"
    f" and {PEERS_WATTS} <= on {SET} group_left 1.15 * quantile by {SET} (0.5, {PEERS_WATTS})"
    f" and on {SET} count by {SET} {PEERS} >= 3"
)


def _count(boards: str) -> str:
    """Zero only where there are boards: an empty data source has no count."""
    return f"count({boards}) or 0 * count({of('board_info')})"


def _add_counts(fleet: Dashboard) -> None:
    fleet.with_panel(figure("Reporting", f"count(group by (instance) {HEARD}) or vector(0)"))
    for title, boards in {
        "Silent": SILENT,
        "Throttled": each_board("group", THROTTLED),
        "Over-current": each_board("group", OVER_CURRENT),
        "In an odd power mode": each_board("group", ODD_MODES),
    }.items():
        fleet.with_panel(figure(title, _count(boards), steps=RED_IF_ANY))
    fleet.with_panel(figure("Power", f"sum({each_board('max', POWER)})", "watt"))


def _add_trouble(fleet: Dashboard) -> None:
    fleet.with_row(Row("Boards to look at"))
    hottest = Column("Temperature", f"topk(10, {each_board('max', of('temperature_celsius'))})", "celsius")
    fleet.with_panel(listing("Hottest", BOARD, [hottest], largest_first="Temperature", width=8))
    steps = [(None, "text"), (8, "orange"), (15, "red")]
    fleet.with_panel(
        listing(
            "Hotter than its peers",
            BOARD,
            [Column("By", f"topk(10, {each_board('max', HOTTER)} > 0)", "celsius", steps)],
            largest_first="By",
            about="Over the last 5 minutes, above the median of boards with the same module at like power.",
            width=8,
        )
    )
    fleet.with_panel(
        listing(
            "Throttled in the last 5 minutes",
            {**BOARD, "reason": "Reason"},
            [Column("Share of time", each_board("max", THROTTLED, "reason"), "percentunit")],
            largest_first="Share of time",
            width=8,
        )
    )
    fleet.with_panel(
        listing(
            "In an odd power mode",
            {**BOARD, "mode": "Mode", "usual": "Usual"},
            [Column("", each_board("group", ODD_MODES, "mode", "usual"))],
            about="More than half of the job's boards with the same module are in another mode.",
            width=12,
        )
    )
    about = "Its scrapes fail, or it was seen in this time range and not in the last 150 seconds."
    fleet.with_panel(listing("Silent", BOARD, [Column("", SILENT)], about=about, width=12))


def _add_boards(fleet: Dashboard) -> None:
    fleet.with_row(Row("Every board"))
    memory_used = f"{of('memory_used_bytes')} / ({of('memory_total_bytes')} > 0)"
    nearly_full = [(None, "text"), (0.9, "red")]
    columns = [
        Column("", each_board("group", of("board_info"), "platform")),
        Column("", each_board("group", of("power_mode_info"), "mode")),
        Column("GPU busy", each_board("avg", gpu_busy_share(JOBS, "1m")), "percentunit"),
        Column("GPU MHz", each_board("min", f"{of('gpu_frequency_hertz')} / 1e6")),
        Column("Ceiling MHz", each_board("min", f"{of('gpu_frequency_max_hertz')} / 1e6")),
        Column("RAM", each_board("max", memory_used), "percentunit", nearly_full),
        Column("Bandwidth", each_board("max", of("memory_bandwidth_utilization_ratio")), "percentunit"),
        Column("Power", each_board("max", POWER), "watt", decimals=1),
        Column("Hottest", each_board("max", of("temperature_celsius")), "celsius"),
        Column("Below throttle point", each_board("min", thermal_headroom(JOBS)), "celsius", HEADROOM),
    ]
    labels = {**BOARD, "platform": "Platform", "mode": "Power mode"}
    fleet.with_panel(listing("Boards", labels, columns, largest_first="GPU busy", width=24, height=14))


def _add_trends(fleet: Dashboard) -> None:
    fleet.with_row(Row("Over time"))
    busy, observed = (
        f"sum(rate({of(f'gpu_{name}_seconds_total')}[$__rate_interval]))" for name in ("busy", "observed")
    )
    for title, unit, lines in [
        ("GPU busy", "percentunit", {"mean of all boards": f"{busy} / ({observed} > 0)"}),
        ("Power", "watt", {"all boards": f"sum({POWER})"}),
        ("Temperature", "celsius", {"hottest sensor": f"max({of('temperature_celsius')})"}),
    ]:
        fleet.with_panel(chart(title, unit, lines, width=8, min_step="1m").max_data_points(120))


def dashboard() -> Dashboard:
    fleet = new_dashboard("jetgauge: fleet", FLEET_UID, since="1h", refresh="1m")
    fleet.with_variable(label_variable("job", "Job").multi(True).include_all(True).all_value(".*"))
    _add_counts(fleet)
    _add_trouble(fleet)
    _add_boards(fleet)
    _add_trends(fleet)
    return fleet
