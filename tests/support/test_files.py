import pytest

from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import replacing


def write(paths, text, **options):
    with replacing(paths, **options) as drafts:
        for draft in drafts:
            draft.write_text(text)


def test_a_failure_keeps_the_earlier_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("earlier")
    with pytest.raises(ZeroDivisionError), replacing([path]) as (draft,):
        draft.write_text(str(1 / 0))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.csv": "earlier"}


def test_earlier_files_are_moved_aside_in_pairs(tmp_path):
    paths = [tmp_path / "logs" / "a.csv", tmp_path / "logs" / "a.png"]
    for run in "123":
        write(paths, run, keep_earlier=True)
    tables = list((tmp_path / "logs").glob("*.csv"))
    assert sorted(table.read_text() for table in tables) == ["1", "2", "3"]
    assert all(table.with_suffix(".png").read_text() == table.read_text() for table in tables)
    assert paths[0].read_text() == "3"


def test_an_impossible_place_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(JetgaugeError, match=r"Cannot write .*a\.csv"):
        write([tmp_path / "file" / "a.csv"], "")
    with pytest.raises(JetgaugeError, match="not a regular file"):
        write([tmp_path], "")
