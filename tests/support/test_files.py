from pathlib import Path

import pytest

from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import Writer


def write(paths, text, **options):
    told = []
    with Writer(told.append, **options).writing(*map(Path, paths)) as drafts:
        for draft in drafts:
            draft.write_text(text)
    return told


def contents():
    return {path.name: path.read_text() for path in Path().iterdir()}


def test_a_failure_keeps_the_earlier_file_and_leaves_no_draft():
    Path("a.csv").write_text("earlier")
    with pytest.raises(ZeroDivisionError), Writer(print, overwrite=True).writing(Path("a.csv")) as (draft,):
        draft.write_text(str(1 / 0))
    assert contents() == {"a.csv": "earlier"}


@pytest.mark.parametrize(("table", "plot"), [("a.csv", "a.png"), ("run.1", "run.1.png"), ("run", "run.png")])
def test_earlier_files_are_moved_aside_together_with_a_line(table, plot):
    told = [line for run in "123" for line in write([table, plot], run)]
    found = contents()
    assert (sorted(found.values()), found[table]) == (list("112233"), "3")
    assert all(name in " ".join(told) for name in found.keys() - {table, plot})
    for name in found:
        if not name.endswith(".png"):
            assert found[name.replace(".csv", "") + ".png"] == found[name]


def test_overwrite_replaces_a_plain_file_but_no_link_and_nothing_read_only():
    for name in ("plain.csv", "locked.csv", "target"):
        Path(name).write_text(f"old {name}")
    Path("locked.csv").chmod(0o444)
    Path("link.csv").symlink_to("target")
    write(["plain.csv", "locked.csv", "link.csv"], "new", overwrite=True)
    assert sorted(contents().values()) == ["new"] * 3 + ["old locked.csv", "old target", "old target"]
    assert len([path for path in Path().iterdir() if path.is_symlink()]) == 1


def test_a_link_that_leads_nowhere_is_kept_too():
    Path("a.csv").symlink_to("unplugged/a.csv")
    write(["a.csv"], "new")
    assert [path.is_symlink() for path in sorted(Path().iterdir())] == [True, False]


def test_an_input_is_refused_under_any_of_its_names():
    Path("log").write_text("mine")
    Path("alias.csv").symlink_to("log")
    for name in ("log", "alias.csv"):
        with pytest.raises(JetgaugeError, match="is an input"):
            write([name], "", overwrite=True, inputs=[Path("log")])
    assert contents() == {"log": "mine", "alias.csv": "mine"}


def test_an_impossible_place_is_named(tmp_path):
    Path("file").touch()
    with pytest.raises(JetgaugeError, match=r"Cannot write .*a\.csv"):
        write(["file/a.csv"], "")
    with pytest.raises(JetgaugeError, match="not a regular file"):
        write([tmp_path], "")
