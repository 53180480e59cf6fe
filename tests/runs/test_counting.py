"""Work counted from a command's output, and the output itself, which must stay as it was."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jetgauge.model import quantities as q
from jetgauge.runs.counting import Count, Counter, add_model
from jetgauge.runs.requirements import figures, parse_requirements
from jetgauge.runs.run import Run
from jetgauge.runs.work import Work
from jetgauge.support.errors import JetgaugeError
from support.boards import build, gpu_folder, put
from support.judging import NANO
from support.processes import CAPTURES, JETGAUGE, jetgauge, needs_captures, wait_for
from support.terminal import terminal
from support.traces import trace_at

OLLAMA = (
    "prompt eval count: 40 token(s)\nprompt eval rate: 20.00 tokens/s\n"
    "eval count:  120 token(s)\neval rate:  15.00 tokens/s\n"
)
MLC = "{}prefill_time 0.1 sec, prefill_rate 160 tokens/sec, decode_time 4 sec, decode_rate {} tokens/sec\n"


def counted(*said, counts=(), piece=7, busy=(0.1, 1, 1)):
    """`said` are times and texts. It loads for 10 s at 6 W, reads for 2 s at 20 W, and writes at 15 W."""
    times = np.arange(0, 20, 0.25)
    stage = np.searchsorted([10, 12], times, side="right")
    series = {q.GPU_UTILIZATION: np.array(busy, float)[stage], q.POWER: np.array([6.0, 20, 15])[stage]}
    run, counter = Run(trace_at(times, series)), Counter(map(Count.parse, counts))
    for seconds, text in said:
        data = text.encode()
        for first in range(0, len(data), piece):
            counter.hear(1, data[first : first + piece], seconds)
    counter.hear(1, b"", 20)
    counter.add_to(run, run.trace)
    return run


@needs_captures
@pytest.mark.parametrize(
    ("name", "counts", "rates"),
    [
        ("llama-bench", {}, {"prompt_tokens": 7340.2, "tokens": 120.6,
                             "prompt_tokens (pp512 @ d512)": 6425.91, "tokens (tg128 @ d512)": 116.71}),
        ("llama-cli", {"prompt_tokens": 9, "tokens": 127}, {"prompt_tokens": 102, "tokens": 57.04}),
        ("ollama", {"prompt_tokens": 13, "tokens": 1133}, {"prompt_tokens": 0.66, "tokens": 8.87}),
        ("trtexec", {"queries": 123312}, {"queries": 41087.7}),
        ("mlc", {"prompt_tokens": 16, "tokens": 128}, {"prompt_tokens": 197, "tokens": 19.3}),
    ],
)  # fmt: skip
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\x1b[0m\n"])
def test_real_output(name, counts, rates, line_end):
    run = counted((20, (CAPTURES / "programs" / f"{name}.txt").read_text("utf-8").replace("\n", line_end)))
    assert (run.counts, run.per_second) == (counts, rates)


@pytest.mark.parametrize(
    ("text", "count", "rate"),
    [
        (OLLAMA, 120, 15),
        ('{"prompt_eval_count":4,"prompt_eval_duration":9,"eval_count":120,"eval_duration":8000000000}',
         120, 15),
        ("x: eval time =  8000,00 ms /   120 runs   (   66,67 ms per token,    15,00 tokens per second)",
         120, 15),
        ("x: eval time =  8000.00 ms /   120 runs   (   66.67 ms per run)\n", 120, 15),
        ("[ Prompt: 53.6 t/s | Generation: 15.0 t/s ]\n", None, 15),
        ("| llama 1B | CUDA | tg 128 |   15.00 ± 0.10 |\n", None, 15),
        (json.dumps([{"n_prompt": 0, "n_gen": 128, "n_depth": 0, "avg_ns": 1, "avg_ts": 15.0}], indent=2),
         None, 15),
        (MLC.format("input=16 output=40 ", 10) + MLC.format("input=16 output=80 ", 20),
         120, 15),
    ],
)  # fmt: skip
def test_joules_are_those_of_the_working_stretch(text, count, rate):
    run = counted((20, text))
    assert (run.counts.get("tokens"), run.per_second["tokens"]) == (count, rate)
    assert run.joules_per["tokens"] == pytest.approx(15 / rate, rel=0.06 if count is None else 1e-6)
    assert "working stretch" in run.assessment.notes[0]


def test_the_prompt_has_its_own_stretch():
    assert counted((20, OLLAMA)).joules_per == {"prompt_tokens": 1, "tokens": 1}
    table = [
        (12, "| m | pp512 | 100.00 ± 1 |\n"),
        (16, "| m | tg128 | 30.00 ± 1 |\n"),
        (20, "| n | tg128 | 5.00 ± 1 |\n"),
    ]
    assert counted(*table).joules_per == {"prompt_tokens": 0.2, "tokens": 0.5, "tokens (tg128)": 3}


@pytest.mark.parametrize("text", [OLLAMA, "| m | tg128 | 15.00 ± 1 |\n"])
def test_heavier_work_before_the_stretch_does_not_take_its_place(text):
    run = counted((12, "| m | pp512 | 9.00 ± 1 |\n"), (20, text), busy=(1, 1, 0.3))
    assert (run.joules_per["tokens"], run.work.busy_ratios["tokens"]) == pytest.approx((1, 0.3))
    assert counted((20, OLLAMA), busy=(1, 1, 0.3)).joules_per["tokens"] == 1


def test_rates_that_are_not_the_programs_own_are_left_out():
    prompts = [(n, MLC.format("input=16 output=60 ", rate)) for n, rate in ((12, 2), (16, 15), (20, 15))]
    assert counted(*prompts, (20, MLC.format("", 15))).per_second["tokens"] == 15  # without its warm-up
    assert counted((20, "n_drafted = 64\ndraft:\nx: eval time = 80.00 ms / 64 runs\n")).per_second == {}


def test_other_output_counts_nothing():
    run = counted(
        (20, "100%|###| 5/5 [00:01, 3.2 it/s]\neval loss 0.3 ± 0.1\nx: eval time = 0.00 ms / 0 runs\n")
    )
    assert (run.work, run.assessment.notes) == (Work(), [])


def test_ones_own_counts_are_of_the_whole_run():
    text = "3 frames\rok 1,200 frames, 0.5 frames\nok\n" + OLLAMA + "7 frames"
    run = counted((5, text), counts=[r"frames=([\d,.]+) frames", "done=^ok", "none=absent"])
    assert run.counts == {"frames": 1210.5, "done": 2}
    assert (run.per_second["done"], run.joules_per["done"]) == (2 / 20, (60 + 40 + 120) / 2)
    assert "none matched no line" in run.assessment.notes[0]


@pytest.mark.parametrize("amount", ["1,5", "-3", "many", "0,125", "."])
def test_an_unsure_number_gives_no_count(amount):
    run = counted((5, f"4 frames\n{amount} frames\n"), counts=[r"frames=(\S+) frames"])
    assert run.counts == {}
    assert repr(amount) in run.assessment.notes[0]


@pytest.mark.parametrize(
    ("pattern", "line", "count"),
    [
        (r"(\d+) frames", "1,200 frames", None),
        (r"(\d+) frames", "60.0 frames", None),
        (r"frames: (\d+)", "frames: 1,200", None),
        (r"([\d,]+) frames", "1,200 frames", 1200),
        (r"(\d+) frames", "epoch 3,45 frames", 45),
        (r"frames: (\d+)", "frames: 12. Done", 12),
        (r"^(\d+),", "5,200", 5),
    ],
)
def test_a_part_of_a_number_is_not_counted_for_the_whole(pattern, line, count):
    run = counted((1, f"{line}\n"), counts=[f"frames={pattern}"])
    assert (run.counts.get("frames"), "took only" in " ".join(run.trace.notes)) == (count, count is None)


@pytest.mark.parametrize("text", ["frames", "=x", "a b=x", "a=(", "a=(x)(y)", "a=x*"])
def test_a_bad_count_is_refused(text):
    with pytest.raises(JetgaugeError):
        Count.parse(text)


@pytest.mark.parametrize(
    ("rate", "share", "verdict"),
    [(18, 0.703, "memory-bound"), (5, 0.195, "undetermined"), (60, None, "undetermined")],
)
def test_a_token_rate_is_evidence_that_takes_no_root(rate, share, verdict):
    run = Run(
        trace_at(range(20), {q.GPU_UTILIZATION: np.ones(20)}, module=NANO),
        work=Work(per_second={"tokens": rate}),
    )
    add_model(run, 4e9)  # of 102.4 GB/s
    assert (run.work.model_bandwidth_ratio, run.verdict) == (pytest.approx(share, abs=0.001), verdict)


def test_idle_power_is_taken_only_from_rest():
    def run(cpu):
        busy = np.repeat([0, 1.0, 0], [6, 10, 4])
        series = {
            q.GPU_UTILIZATION: busy,
            q.POWER: np.repeat([5, 15, 9, 5.0], [6, 10, 2, 2]),
            q.CPU_BUSIEST_CORE: np.full(20, cpu),
        }
        return Run(trace_at(range(20), series, module=NANO))

    assert (run(0.05).idle_watts, run(0.05).energy_above_idle_joules) == (5, 10 * 10 + 2 * 4)
    assert run(0.9).energy_above_idle_joules is None  # as while a model is loaded


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("seconds<20", False),
        ("Seconds <= 2e1", True),
        ("per_second.tokens>=15", True),
        ("power_watts<11.1", True),
        ("peaks.power_watts<20", False),
        ("limits=0", True),
        ("temperature_celsius<200", False),
        ("joules_per.queries>0", False),
        ("verdict!=idle", False),
    ],
)
def test_a_requirement_fails_on_an_unknown_figure(text, holds):
    (requirement,) = parse_requirements([text])
    assert (requirement.fault(figures(counted((20, OLLAMA)))) is None) == holds


@pytest.mark.parametrize(
    "text",
    ["second<3", "seconds", "seconds<3s", "seconds<nan", "verdict<idle", "verdict=fast", "counts.cats>1"],
)
def test_a_bad_requirement_is_refused_before_anything_runs(text):
    done = jetgauge("record", "--demo", "--require", text, "--", "touch", "ran")
    assert (done.returncode, "--require" in done.stderr, list(Path().iterdir())) == (2, True, [])


@pytest.fixture
def record(tmp_path):
    root = build("orin-nano", tmp_path)
    put(root, f"{gpu_folder('orin-nano')}/load", 0)
    return [*JETGAUGE, "record", "--source", "kernel", "--root", str(root)]


def test_record_counts_both_streams_and_holds_requirements(record):
    options = ["--json", "--idle", "1", "--count", r"tokens=(\d+) tokens", "--model", "1B"]
    options += ["--require", "counts.tokens=30", "--require", "seconds<0.1"]
    done = subprocess.run(
        [*record, *options, "--", "sh", "-c", "echo 10 tokens; sleep 1; echo 20 tokens >&2"],
        capture_output=True,
        text=True,
    )
    run = json.loads(done.stdout)
    assert (done.returncode, run["exit_status"], done.stderr.count("does not hold")) == (1, 0, 1)
    assert run["joules_per"]["tokens"] == pytest.approx(run["energy_joules"] / 30)
    assert run["model_bytes_per_second"] == pytest.approx(0.5e9 * 30 / run["seconds"])
    assert run["energy_above_idle_joules"] < 0.01 * run["energy_joules"]
    assert (
        json.loads(jetgauge("analyze", "logs/GPUMetrics.csv", "--json").stdout)["per_second"]
        == run["per_second"]
    )


def test_bytes_pass_unchanged_and_in_order(record):
    Path("data").write_bytes(data := os.urandom(3_000_000))
    script = "for n in 1 2 3; do echo out $n; echo err $n >&2; done; cat data"
    done = subprocess.run(
        [*record, "--", "sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert b"out 1\nerr 1\nout 2\nerr 2\nout 3\nerr 3\n" + data in done.stdout


def test_a_closed_pipe_ends_the_command_as_it_would_without_us(record):
    with subprocess.Popen([*record, "--", "yes"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert process.wait(60) == 128 + 13


def test_a_process_that_is_left_behind_keeps_its_output(record):
    with Path("out").open("w") as out:
        script = "(until [ -e go ]; do sleep 0.1; done; echo later) & echo now"
        subprocess.run(
            [*record, "--", "sh", "-c", script], stdout=out, stderr=subprocess.DEVNULL, check=True, timeout=60
        )
    Path("go").touch()
    wait_for(lambda: Path("out").read_text() == "now\nlater\n")


def test_a_terminal_is_still_one_with_its_size_and_its_keys(record):
    Path("program.py").write_text(
        "import os, sys, termios, time, tty\n"
        "print('terminals', *map(os.isatty, range(3)), os.get_terminal_size(1).columns)\n"
        "while os.get_terminal_size(1).columns != 120: time.sleep(0.05)\n"
        "modes = termios.tcgetattr(1); tty.setcbreak(1); print('press')\n"  # as curses does
        "key = sys.stdin.read(1); termios.tcsetattr(1, termios.TCSANOW, modes)\n"
        "print(f'got {key}\\n5 frames')\n"
    )
    with terminal(100, 60) as shell:
        shell.run(
            " ".join([*record, "--count 'frames=(.) frames' --", sys.executable, "program.py; echo end $?"])
        )
        shell.wait_for("terminals True True True 100")
        shell.resize(120, 60)
        shell.wait_for("press")
        shell.press("x")
        shell.wait_for("press\ngot x\n5 frames\n", "Work:    5 frames", "end 0")


def test_a_file_is_written_by_the_command_itself_and_a_full_device_is_a_failure(record):
    script = "import sys; print('5 frames'); sys.stdout.seek(0, 2); print('2 frames', file=sys.stderr)"
    Path("out").write_text("9 frames\n")
    with Path("out").open("a") as out:
        command = [*record, "--count", "frames=(.) frames", "--", sys.executable, "-c", script]
        subprocess.run(command, stdout=out, stderr=subprocess.DEVNULL, check=True)
    assert json.loads(Path("logs/GPUMetrics.json").read_text())["counts"] == {"frames": 7}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*record, "--", "echo", "hi"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "No space left" in done.stderr) == (1, True)
