"""`jetgauge jobs`, and the `--container` half of `jetgauge load`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Sequence

import click

from jetgauge.cli.console import catching_signals, show, show_json, tell
from jetgauge.cli.options import json_option


def run_in_container(profile: str | Path, options: Sequence[str], *, demo: bool, detach: bool) -> int:
    """Run `jetgauge load` with these options as a job, and return the status to exit with."""
    from jetgauge.loadgen.jobs import Streams, connect, launch

    request = launch.JobOrder(profile, options, demo)
    with connect() as client:
        if not detach:
            return launch.run_attached(
                client, request, Streams(sys.stdout.buffer, sys.stderr.buffer), catching_signals
            )
        name = launch.start_detached(client, request)
    show(name)
    tell(f"Started. Follow it with `jetgauge jobs logs --follow {name}`.")
    return 0


@click.group("jobs", invoke_without_command=True)
@click.pass_context
def jobs(context: click.Context) -> None:
    """List, follow and stop container load jobs. Set DOCKER_HOST=ssh://USER@BOARD for another board's."""
    if context.invoked_subcommand is None:
        context.invoke(list_jobs)


@jobs.command("list")
@json_option
def list_jobs(as_json: bool) -> None:
    """List the jobs, newest first. This is the default."""

    from jetgauge.loadgen.jobs import all_jobs, connect, describe

    with connect() as client:
        found = [describe(container) for container in all_jobs(client)]
    if as_json:
        show_json(found, indent=0)
        return
    width = max([len("NAME"), *(len(job.name) for job in found)])
    show(f"{'NAME':{width}}  {'STATE':12}  CREATED")
    for job in found:
        state = job.state if job.exit_status is None else f"{job.state} ({job.exit_status})"
        show(f"{job.name:{width}}  {state:12}  {job.created}")


@jobs.command()
@click.argument("name", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends, and exit with its status.")
def logs(name: str | None, follow: bool) -> None:
    """Print the progress and result of a job, by default the newest."""
    from jetgauge.loadgen.jobs import Streams, connect, copy_logs, find, wait

    with connect() as client:
        container = find(client, name)
        copy_logs(container, Streams(sys.stdout.buffer, sys.stderr.buffer), follow=follow)
        if follow:
            sys.exit(wait(container))


@jobs.command()
@click.argument("names", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Stop every running job.")
def stop(names: tuple[str, ...], every: bool) -> None:
    """Stop jobs. Their logs keep the partial results."""
    if bool(names) == every:
        raise click.UsageError("Give the names of the jobs to stop, or --all.")
    from jetgauge.loadgen.jobs import all_jobs, connect, find, is_running

    with connect() as client:
        chosen = all_jobs(client) if every else [find(client, name) for name in names]
        for container in chosen:
            if is_running(container):
                container.stop()
                show(str(container.name))


@jobs.command()
def prune() -> None:
    """Remove the jobs that have ended, with their logs."""
    from jetgauge.loadgen.jobs import all_jobs, connect, is_running

    with connect() as client:
        for container in all_jobs(client):
            if not is_running(container):
                container.remove(v=True)
                show(str(container.name))
