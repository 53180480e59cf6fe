"""What is to become of a load's results, wherever it runs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Sequence

from jetgauge.cli.console import show, show_json, tell

if TYPE_CHECKING:
    from jetgauge.runs.load import Loaded
    from jetgauge.runs.requirements import Requirement
    from jetgauge.support.files import Writer
    from jetgauge.views.saving import Saver


class Delivery(NamedTuple):
    output: str | None
    columns: str
    report: Path | None
    writer: Writer
    as_json: bool
    requirements: Sequence[Requirement]

    @property
    def saver(self) -> Saver:
        from jetgauge.views.saving import Saver

        return Saver(self.writer, self.columns == "all")

    def prepare(self, paths: Sequence[Path]) -> None:
        """Find out now whether these runs, which share a folder, can be saved."""
        from jetgauge.runs.saved import Files

        self.writer.check([file for path in paths for file in Files.beside(path)])
        self.writer.prepare([*paths[:1], *([self.report] if self.report else ())])

    def show(self, loaded: Loaded) -> None:
        from jetgauge.views.load import load_results, summarize

        if self.as_json:
            show_json(load_results(loaded), indent=0)
            for failure in loaded.result.failures:
                tell(str(failure))
        else:
            show(summarize(loaded))
