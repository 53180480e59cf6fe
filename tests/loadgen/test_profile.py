"""Reading profiles, as people type them and get them wrong."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.profile import (
    MAX_PROFILE_BYTES,
    MAX_SECONDS,
    Phase,
    Pulse,
    built_in_names,
    load_profile,
    parse_profile,
)
from jetgauge.model.metrics import LOAD_METRICS
from jetgauge.support.errors import JetgaugeError
from support.processes import REPOSITORY

PHASE = '[[phase]]\nworkload = "fma"\nduration = 10\n'


@pytest.mark.parametrize("name", [*built_in_names(), *KINDS, str(REPOSITORY / "loadgen/example.toml")])
def test_every_shipped_profile_loads_and_is_bounded(name):
    profile = load_profile(name)
    assert profile.description
    assert profile.seconds == 600 if name == "accept" else 0 < profile.seconds <= 60


def test_the_levels_and_the_lab():
    levels = [load_profile(name).phases[0].busy_ratio_at(1) for name in ("low", "Medium", "HIGH")]
    assert levels == [0.3, 0.9, 1.0]
    lab = load_profile("lab")
    assert [(phase.duration, phase.busy_ratio_at(1)) for phase in lab.phases] == [(30, 0), (20, 0.9)]
    assert [phase.duration for phase in lab.lasting(5).phases] == [3, 2]


def test_repeats_count_towards_the_duration():
    profile = parse_profile("repeat = 3\n" + PHASE * 2, "x.toml")
    assert (profile.name, profile.seconds, len(profile.schedule)) == ("x", 60, 6)
    assert profile.lasting(6).phases[0].duration == 1
    for seconds in (0.01, MAX_SECONDS * 2):
        with pytest.raises(JetgaugeError, match="cannot last"):
            profile.lasting(seconds)


def test_ramps_and_pulses():
    phase = Phase("fma", 10, busy=(20, 70), pulse=Pulse(on=1, off=3), cpu=50)
    assert [phase.busy_ratio_at(t) for t in (0, 2, 4, 8.5)] == pytest.approx([0.2, 0, 0.4, 0.625])
    assert [phase.cpu_ratio_at(t) for t in (0, 2)] == [0.5, 0]
    assert [phase.seconds_to_edge(t) for t in (0.25, 2, 9.5)] == [0.75, 2, 0.5]
    assert Phase("burn", 10, watts=(10, 20)).watts_at(5) == 15


@pytest.mark.parametrize(
    "content",
    [
        b'[[phase]]\nworkload = "fma"\nduration = 90\nbusy = 50\n',
        b'\xef\xbb\xbf# title\r\n\r\n[[Phase]]\r\nWorkload = " FMA "\r\nDURATION = "1m30s"\r\nbusy = "50 %"',
        b"[phase]\nworkload = 'fma'\nduration = '1.5 min'\nbusy = 50.0\n",
        b'phase = [{workload = "fma", duration = "90", busy = "50"}]',
    ],
)
def test_spellings_of_one_profile(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content)
    assert load_profile(str(tmp_path / "mine.toml")).phases == [Phase("fma", 90, busy=50)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "there is no [[phase]]"),
        ("[[phase]\n", "line 1"),
        (
            PHASE + "busy = 50%\n",
            "in 'busy = 50%'. Give each field once, with any text or unit in straight quotes",
        ),
        (PHASE.replace('"fma"', "\u201cfma\u201d"), "in 'workload = \u201cfma\u201d'. Give"),
        (PHASE + 'name = "open', "in 'name = \"open'. Give"),
        (PHASE.replace("[[phase]]", "[phase]") * 2, "Begin each phase with [[phase]]"),
        (PHASE + "repeat = 3", "phase 1: `repeat` is for the whole profile; move it above"),
        (PHASE.replace("[[phase]]", ""), "`workload` is for one phase; put it below"),
        (PHASE + PHASE + "busy = 101", "phase 2: `busy` is 101"),
        (PHASE + "busy = nan", "`busy` is nan"),
        (PHASE + "busy = 0.9", "write 90"),
        (PHASE + "busy = 0", "idle"),
        (PHASE + "busy = true", "phase 1, busy"),
        (PHASE + 'busy = "12 W"', "phase 1, busy"),
        (PHASE + "busy = [1, 2, 3]", "phase 1, busy"),
        (PHASE + 'busy = "10-90"', "phase 1, busy: write it like 50, or [10, 90]"),
        (PHASE.replace("10", "00:01:30"), "phase 1, duration: write it like 90"),
        (PHASE.replace("10", "5") + "watts = 12", "`watts` needs a `duration` of 10 s or more"),
        (PHASE + "busy = 5\nBusy = 6", "`busy` is given twice"),
        (PHASE + "busy = 50\nwatts = 10", "`watts` cannot be combined"),
        (PHASE + "level = 50", "unknown field `level`; the fields are workload, duration"),
        (PHASE + "pulse = {on = 1}", "phase 1, pulse: missing required field `off`"),
        (PHASE + 'pulse = {on = "1ms", off = 1}', "`on` is 0.001"),
        (PHASE + 'name = "\\u001b[2J"', "`name` must be"),
        (PHASE.replace("fma", "fam"), "must be one of idle, fma"),
        (PHASE.replace("fma", "tiny") + "busy = 50", "tiny takes no `busy`"),
        (PHASE.replace("10", '"soon"'), "phase 1, duration: 'soon' is not a length of time"),
        (PHASE.replace("10", "inf"), "`duration` is inf"),
        (PHASE.replace("duration = 10", ""), "missing required field `duration`"),
        (PHASE.replace("phase", "phases"), "unknown field `phases`; the fields are name, phase"),
        ("repeat = 10000\n" + PHASE * 2, "more than 10000 phases"),
        ("repeat = 8\n" + PHASE.replace("10", '"1d"'), "7 days"),
        ("memory = 150\n" + PHASE, "`memory` is 150"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nest", id="deep"),
    ],
)
def test_a_bad_profile_names_the_file_and_the_field(text, expected):
    with pytest.raises(JetgaugeError, match=rf"^bad\.toml.*{re.escape(expected)}"):
        parse_profile(text, "bad.toml")


@pytest.mark.parametrize("typed", ["matmul_fp16", "MatMul FP16"])
def test_spellings_of_a_workload(typed):
    assert parse_profile(PHASE.replace("fma", typed), "x").phases[0].workload == "matmul-fp16"


def test_files_that_are_no_profile(tmp_path):
    (tmp_path / "big.toml").write_text(PHASE + "#" * MAX_PROFILE_BYTES)
    (tmp_path / "wide.toml").write_text(PHASE, encoding="utf-16")
    cases = {"big.toml": "256 KiB", "wide.toml": "UTF-8", "absent.toml": "--list", ".": "Is a directory"}
    for name, expected in cases.items():
        with pytest.raises(JetgaugeError, match=expected):
            load_profile(str(tmp_path / name))


_NUMBERS = st.one_of(st.integers(-5, 200), st.integers(), st.floats()).map(str)
_VALUES = st.one_of(
    _NUMBERS,
    st.sampled_from(['"fma"', '"cpu"', '"5s"', '"9%"', "true", "2027-01-01", "[]", "{}", "{on=1,off=1}"]),
    st.tuples(_NUMBERS, _NUMBERS).map(lambda pair: f"[{pair[0]}, {pair[1]}]"),
    st.text(max_size=8),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.dictionaries(st.sampled_from(["repeat", "memory", "max_celsius", "name"]), _VALUES, max_size=1),
    st.dictionaries(st.sampled_from(Phase.__struct_fields__), _VALUES, max_size=2),
    st.floats(0, 1),
)
def test_any_profile_is_refused_clearly_or_has_targets_in_range(top, fields, share):
    fields = {"workload": '"fma"', "duration": "10", **fields}
    tables = ["".join(f"{key} = {value}\n" for key, value in table.items()) for table in (top, fields)]
    try:
        profile, problem = parse_profile("[[phase]]\n".join(tables), "any.toml"), ""
    except JetgaugeError as error:
        profile, problem = None, str(error)
    assert profile or problem.startswith("any.toml")
    for phase in profile.phases if profile else []:
        moment = share * phase.duration
        assert 0 < profile.seconds <= MAX_SECONDS
        assert 0 <= phase.cpu_ratio_at(moment) <= 1
        assert 0 <= phase.busy_ratio_at(moment) <= 1 if phase.watts is None else phase.watts_at(moment) >= 1


def test_the_manual_covers_every_profile_workload_and_metric():
    manual = (REPOSITORY / "docs/load.md").read_text()
    names = [*built_in_names(), *KINDS, *(metric.name for metric in LOAD_METRICS), *Phase.__struct_fields__]
    assert [name for name in names if f"`{name}" not in manual] == []
    (example,) = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert parse_profile(example, "manual").phases
