"The benchmark command. Nothing here looks at how long anything took."

import json

import pytest

from corr_ood.bench.suite import BENCHMARKS, read_benchmarks


def test_sections_are_measured_and_saved(cli, tmp_path):
    status, out, _ = cli("benchmark", "commands", "resnet", "--quick", "--json", "--out", tmp_path)
    assert status == 0 and [record["name"] for record in json.loads(out)] == ["commands", "resnet"]
    saved = read_benchmarks(tmp_path)
    assert [len(saved[name].timings) for name in ("commands", "resnet")] == [2, 1]
    assert saved["resnet"].quick and saved["resnet"].environment["hardware"]


def test_a_section_without_its_peer_is_not_run(cli, tmp_path, monkeypatch):
    (tmp_path / "torchattacks.py").write_text("raise ImportError")
    (tmp_path / "attack.json").write_text("an earlier record")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status, out, _ = cli("benchmark", "attack", "--out", tmp_path)
    assert status == 1 and "Not run: attack" in out and "--no-deps torchattacks" in out
    assert (tmp_path / "attack.json").read_text() == "an earlier record"


@pytest.mark.parametrize(
    "args, message",
    [
        (["penalty", "sprint"], "No benchmark is called 'sprint'"),
        (["--quick", "--publish"], "cannot be published"),
        (["--device", "cuda:99"], "not available"),
    ],
)
def test_bad_input_is_refused_before_any_timing(cli, args, message):
    status, _, err = cli("benchmark", *args)
    assert status == 2 and message in err and "Timing" not in err


def test_every_section_is_offered_and_has_a_shipped_record(cli):
    shipped = read_benchmarks()
    assert all(shipped[name].timings and not shipped[name].quick for name in BENCHMARKS)
    offered = "".join(cli("benchmark", "--help")[1].split())
    assert ",".join(BENCHMARKS) in offered
