"""The forms of `jetgauge load` that direct other processes: on boards, on GPUs, or in one container."""

from __future__ import annotations

import dataclasses
import os
import resource
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Mapping, Sequence

from msgspec.structs import replace

from jetgauge.cli import options as shared
from jetgauge.cli.console import catching_signals, end_at_the_next, show, show_json, tell
from jetgauge.cli.delivery import Delivery
from jetgauge.loadgen.channel import ProcessChannel
from jetgauge.loadgen.profile import Order
from jetgauge.loadgen.runner import chosen_gpus
from jetgauge.runs.burn_in import BurnIn, Member, earlier_try
from jetgauge.runs.load import held_to
from jetgauge.runs.many import Entry, RunTable, hold_against_peers
from jetgauge.runs.saved import Files
from jetgauge.sampling.sampler import open_sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import renamed
from jetgauge.views import burn_in as view
from jetgauge.views.burn_in import Outcome
from jetgauge.views.many import TableView
from jetgauge.views.saving import chosen_path, default_folder
from jetgauge.views.text import wrote


def on_boards(
    order: Order, listing: Path, delivery: Delivery, timeout_seconds: float, *, resume: bool
) -> int:
    """Like the next two, it returns the exit status."""
    from jetgauge.loadgen.jobs.board import BoardChannel
    from jetgauge.loadgen.jobs.hosts import read_hosts

    hosts, profile = read_hosts(listing), order.profile()
    folder = Path(delivery.output or default_folder(simulated=order.demo) / "burn-in").expanduser()
    paths = {host.name: folder / f"{host.name}.csv" for host in hosts}
    delivery.prepare(list(paths.values()))
    earlier = {
        name: loaded for name, path in paths.items() if resume and (loaded := earlier_try(path, order))
    }
    outcomes = {
        name: Outcome(held_to(delivery.requirements, loaded), paths[name], is_earlier=True)
        for name, loaded in earlier.items()
        if loaded.result.is_conclusive
    }
    if resume:
        tell(f"{len(outcomes)} of {len(hosts)} boards have a result in {folder} already.")
        if others := sum(path.is_file() and name not in earlier for name, path in paths.items()):
            tell(f"{others} have one that does not count: it is of another load, or lacks an --ambient.")
    with suppress(ValueError, OSError):  # each board takes five descriptors
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    members = [
        Member(
            host.name,
            BoardChannel(host, profile.name, timeout_seconds, demo=order.demo),
            order,
            is_board=True,
            earlier=earlier.get(host.name),
        )
        for host in hosts
        if host.name not in outcomes
    ]
    return _direct(members, order, paths, outcomes, delivery, timeout_seconds, "board")


def on_gpus(order: Order, gpus: Sequence[str], delivery: Delivery, timeout_seconds: float) -> int:
    with open_sampler(order.source, Path(order.root), demo=order.demo) as sampler:
        indices = chosen_gpus(sampler.latest(), gpus)
    members = [
        Member(index, ProcessChannel(), replace(order, gpu=index), is_board=False) for index in indices
    ]
    path = chosen_path(delivery.output, simulated=order.demo, several=True) if delivery.output else None
    paths = {index: path and renamed(path, f"-gpu{index}") for index in indices}
    delivery.prepare(list(filter(None, paths.values())))
    return _direct(members, order, paths, {}, delivery, timeout_seconds, "GPU")


def in_a_container(order: Order, delivery: Delivery, timeout_seconds: float) -> int:
    from jetgauge.loadgen.jobs.board import BoardChannel
    from jetgauge.loadgen.jobs.hosts import parse_host

    address = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
    if not address.startswith(("ssh://", "unix://")):
        raise JetgaugeError(
            f"A saved run holds the board's serial number, which is not sent over {address}.",
            "Set DOCKER_HOST to ssh://USER@BOARD.",
        )
    host = parse_host(address)
    path = chosen_path(delivery.output, simulated=order.demo) if delivery.output else None
    delivery.prepare([path] if path else [])
    channel = BoardChannel(host, order.profile().name, timeout_seconds, demo=order.demo)
    member = Member(host.name, channel, order, is_board=bool(host.ssh))
    return _direct([member], order, {host.name: path}, {}, delivery, timeout_seconds, None)


def _direct(
    members: Sequence[Member],
    order: Order,
    paths: Mapping[str, Path | None],
    outcomes: dict[str, Outcome],
    delivery: Delivery,
    timeout_seconds: float,
    kind: str | None,
) -> int:
    """`outcomes` holds those known already. `kind` names the members, unless there can be only one."""
    profile, saver = order.profile(), delivery.saver
    is_live = sys.stderr.isatty()
    with catching_signals(end_at_the_next) as signals:
        # The table comes last, so that whoever sees it can count on the files.
        with view.saving(saver, len(members), tell) as (save, unsaved):  # noqa: SIM117
            with view.showing(members, outcomes, profile) if is_live else nullcontext():
                burn_in = BurnIn(members, profile, signals.stop, timeout_seconds)
                ready = burn_in.check()
                begins = bool(ready) and not signals.stop.is_set()
                if kind and members and not signals.stop.is_set():
                    action = f"Loading them for {profile.seconds:g} s." if ready else "Nothing is loaded."
                    tell(f"{kind[0].upper()}{kind[1:]}s ready: {len(ready)} of {len(members)}. {action}")
                for member, loaded in burn_in.run():
                    # A start that came to nothing must not push earlier results aside.
                    path = paths[member.name] if begins else None
                    outcomes[member.name] = Outcome(held_to(delivery.requirements, loaded), path)
                    if path:
                        save(loaded.run, path)
                    if kind and not is_live:
                        tell(f"{member.name}: {view.result_word(outcomes[member.name].loaded.result)}")
        outcomes = {name: outcomes[name] for name in paths}
        if kind is None:
            delivery.show(outcomes[members[0].name].loaded)
        elif delivery.as_json:
            show_json(view.results(outcomes), indent=0)
        else:
            show(view.render(outcomes, kind, _compared(outcomes).outlier_lines()))
    if unsaved:
        raise JetgaugeError(f"{len(unsaved)} of the runs could not be saved.")
    _say_what_is_saved([each.file for each in outcomes.values() if each.file and not each.is_earlier])
    if delivery.requirements and len(outcomes) > 1 and any(each.file for each in outcomes.values()):
        tell("The files hold what was measured. Give `analyze` the same --require to see who misses it.")
    if kind == "board" and not all(each.loaded.result.is_conclusive for each in outcomes.values()):
        tell("With --resume, the same command loads only the boards that gave no result.")
    _write_report(outcomes, delivery)
    return 0 if all(each.loaded.result.ok for each in outcomes.values()) else 1


def _compared(outcomes: Mapping[str, Outcome]) -> TableView:
    """As `analyze` would show them, and with the requirements that they failed."""
    runs = {
        name: dataclasses.replace(each.loaded.run, load=each.loaded.result) for name, each in outcomes.items()
    }
    table = RunTable([Entry(outcomes[name].file or Path(name), run) for name, run in runs.items()], [])
    hold_against_peers(table.entries)
    return TableView(table)


def _write_report(outcomes: Mapping[str, Outcome], delivery: Delivery) -> None:
    if len(outcomes) == 1:
        runs = [each.loaded.run for each in outcomes.values() if len(each.loaded.run.trace)]
        shared.write_report(delivery.writer, delivery.report, runs, delivery.columns)
    elif delivery.report and any(len(each.loaded.run.trace) for each in outcomes.values()):
        delivery.writer.write(delivery.report, _compared(outcomes).page())
        tell(f"Wrote {delivery.report}")


def _say_what_is_saved(paths: Sequence[Path]) -> None:
    if len(paths) == 1:
        tell(wrote(Files.beside(paths[0])))
    elif paths:
        tell(
            f"Wrote {len(paths)} runs in {paths[0].parent}/. `jetgauge analyze` of that folder compares them."
        )
