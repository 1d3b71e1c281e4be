"Every experiment's code really runs, including the paper's own networks."

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import toys
from fastai.callback.core import Callback

from corr_ood.data.colored import cmnist
from corr_ood.data.core import Domains, Split
from corr_ood.experiment.publish import Experiment
from corr_ood.experiment.run import Run, Spec
from corr_ood.experiment.sweep import _preflight, sweep
from corr_ood.papers.catalog import EXPERIMENTS

NEEDS = {
    "digit-transfer": ["MNIST/raw", "MNIST-M", "SVHN"],
    "pacs": ["PACS"],
    "vlcs": ["VLCS"],
    "waterbirds": ["Waterbirds"],
}


@pytest.mark.filterwarnings("ignore:Domain LabelMe has no images")
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_smoke_preset(name, cli, tmp_path, real_data):
    for path in NEEDS.get(name, []):
        real_data(path)
    status, out, _ = cli("reproduce", name, "--preset", "smoke", "--out", tmp_path, "--workers", 1)
    count = len(EXPERIMENTS[name].runs("smoke"))
    assert status == 0 and f"{count} of {count}" in out
    assert "Smoke preset" in cli("report", tmp_path / f"{name}-smoke")[1]


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize("preset", ["gpu", "paper"])
def test_a_full_size_preset_is_well_formed(name, preset):
    runs = EXPERIMENTS[name].runs(preset)
    _preflight(runs, load_data=False)
    assert min(run.steps for run in runs) > 500


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_your_method_gets_the_budget_of_erm(name):
    experiment, mine = EXPERIMENTS[name], Spec(toys.Jitter)
    like = {"batchnorm": "correlation", "elastic": "elastic"}.get(name, "erm")
    theirs, ours = experiment.runs("cpu", "standard", like), experiment.runs_with(mine, like=like)
    assert ours == [replace(run, methods=[*run.methods, mine], method="jitter") for run in theirs]


class Stop(Callback):
    def before_batch(self):
        raise KeyboardInterrupt


@pytest.fixture
def toy(monkeypatch, tmp_path):
    run = Run(Spec(toys.sites), Spec(toys.network), steps=2, batch_size=4, held_out=["c"])
    runs = [run, replace(run, methods=[Spec(Stop)], setting="long")]
    experiment = Experiment(
        "toy", "", lambda _: runs, gpu_note="A note.", batch_shape=lambda _: (8, 6)
    )
    monkeypatch.setitem(EXPERIMENTS, "toy", experiment)
    monkeypatch.chdir(tmp_path)
    return experiment


def test_an_interrupted_preset_gives_its_table_so_far(toy, cli):
    status, out, _ = cli("reproduce", "toy", "--preset", "gpu", "--workers", 1)
    (erm,), (stopped,) = (re.findall(f"^{m} .*", out, re.MULTILINE) for m in ("erm", "stop"))
    assert status == 130 and "not run" in stopped and "not run" not in erm and "A note." in out
    with pytest.warns(UserWarning, match="Interrupted"):
        assert [result.status for result in toy.results("gpu")] == ["done", "missing"]


def test_a_setting_is_trained_and_estimated_alone(toy, cli):
    part = "reproduce", "toy", "--preset", "gpu", "--setting", "standard", "--device", "cpu"
    status, out, err = cli(*part, "--dry-run", "--workers", 2)
    assert status == 0 and "1 of 1 runs to do" in out and "this machine's cpu" in out
    assert "--workers has no effect" in err and not Path("runs").exists()
    assert cli(*part)[0] == 0 and "0 of 1 runs to do" in cli(*part, "--dry-run")[1]
    status, _, err = cli("reproduce", "toy", "--setting", "short")
    assert status == 2 and "Choose from: standard; long" in err
    assert "--publish has no effect" in cli("reproduce", "--publish")[2]


def test_float32_takes_the_place_of_bfloat16(toy, cli, monkeypatch):
    run = toy.runs("gpu")[0]
    mixed = replace(toy, declare=lambda _: [replace(run, precision="bfloat16")])
    monkeypatch.setitem(EXPERIMENTS, "toy", mixed)
    assert cli("reproduce", "toy", "--float32")[0] == 0
    assert [path.parent.name for path in Path("runs").glob("*/*/result.json")] == [run.id]
    assert cli("reproduce", "toy", "--float32", "--publish")[0] == 2


def few_digits():
    data = cmnist(digits="bundled")
    return Domains(
        {d: {n: Split(s.x[:6], s.y[:6]) for n, s in data[d].items()} for d in data}, data.classes
    )


def test_resnet_56_steps_with_every_method(tmp_path):
    paper = EXPERIMENTS["cmnist"].runs("paper")
    counts = {method: sum(run.method == method for run in paper) for method in ("pgd", "alp")}
    assert counts == {"pgd": 12, "alp": 15}
    runs = {run.method: replace(run, data=Spec(few_digits), steps=1, batch_size=2) for run in paper}
    results = sweep(list(runs.values()), tmp_path, workers=1)
    assert len(results) == 8 and {run.model.name for run in runs.values()} == {"resnet_2"}
    assert [result.status for result in results] == ["done"] * 8
    assert all(math.isfinite(result.logs["loss"][0]) for result in results)
