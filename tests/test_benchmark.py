"The benchmark command. Nothing here looks at how long anything took."

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from corr_ood.bench import training
from corr_ood.bench.suite import BENCHMARKS, read_benchmarks


def test_sections_are_measured_and_saved(cli, tmp_path):
    status, out, _ = cli("benchmark", "commands", "--quick", "--json", "--out", tmp_path)
    assert status == 0 and [record["name"] for record in json.loads(out)] == ["commands"]
    saved = read_benchmarks(tmp_path)["commands"]
    assert saved.timings and saved.quick and saved.environment["hardware"]


def test_the_resnets_take_turns(monkeypatch):
    # Threads stand in for the processes, each of which would spend seconds on its imports.
    monkeypatch.setattr(training, "ProcessPoolExecutor", lambda n, _: ThreadPoolExecutor(n))
    monkeypatch.setattr(training, "has_bfloat16", lambda device: False)
    (timing,) = training.time_resnet("cpu", quick=True)
    assert (len(timing.ours), len(timing.baseline), len(timing.megabytes)) == (1, 1, 2)


def test_the_bfloat16_row_says_that_its_baseline_is_float32(monkeypatch):
    monkeypatch.setattr(training, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(training, "_apart", lambda build, _: nullcontext(lambda: build.args[-1]))
    plain, mixed = training.time_resnet("cpu", quick=True)
    assert [plain.megabytes[0], mixed.megabytes[0]] == ["float32", "bfloat16"]  # who was asked
    assert mixed.work.endswith("in bfloat16") and mixed.against.endswith("in float32")
    assert (mixed.baseline, mixed.target) == (plain.baseline, 2)


def test_a_section_without_its_peer_is_not_run(cli, tmp_path, monkeypatch):
    (tmp_path / "attack.json").write_text("an earlier record")
    monkeypatch.setitem(sys.modules, "torchattacks", None)
    monkeypatch.setattr("corr_ood.bench.suite.run_alone", lambda job: job())
    status, out, _ = cli("benchmark", "attack", "--out", tmp_path)
    assert status == 1 and "Not run: attack" in out and "--no-deps torchattacks" in out
    assert (tmp_path / "attack.json").read_text() == "an earlier record"


@pytest.mark.parametrize(
    "args, message",
    [
        (["penalty", "sprint"], "No benchmark is called 'sprint'"),
        (["--quick", "--publish"], "cannot be published"),
        (["--device", "cuda:99"], "not available"),
        (["--out", __file__], "Choose another folder"),
    ],
)
def test_bad_input_is_refused_before_any_timing(cli, args, message):
    status, _, err = cli("benchmark", *args)
    assert status == 2 and message in err and "Timing" not in err


def test_every_section_is_offered_and_no_quick_record_ships(cli):
    shipped = read_benchmarks().values()
    assert shipped and all(record.timings and not record.quick for record in shipped)
    offered = "".join(cli("benchmark", "--help")[1].split())
    assert ",".join(BENCHMARKS) in offered
