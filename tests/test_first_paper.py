"The first paper's presets compare like with like, and its probes only watch."

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from corr_ood import all as ood


def budget(run):
    return run.data, run.model.name, run.steps, run.batch_size, run.optimizer, run.lr_schedule


@pytest.mark.parametrize("preset", ["cpu", "gpu"])
def test_standard_cmnist_rows_share_a_budget(preset):
    runs = ood.CMNIST.runs(preset, "standard")
    assert [run.method for run in runs[:2]] == ["correlation", "erm"]
    assert len({budget(run) for run in runs if run.method not in ("pgd", "alp")}) == 1
    assert len(runs) == 8 * len({run.seed for run in runs})


def test_a_shorter_variant_says_its_length():
    for experiment in ood.CMNIST, ood.DIGIT_TRANSFER:
        for run in experiment.runs("cpu"):
            if run.setting != "standard" and run.steps < 5000:
                assert run.setting.endswith(f"{run.steps:,} steps")


@pytest.mark.parametrize("preset", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "name, method, control",
    [
        ("digit-transfer", "repaint", "erm-shape-net"),
        ("digit-transfer", "correlation", "erm"),
        ("mechanism", "randconv", "erm"),
    ],
)
def test_a_control_differs_only_in_its_callbacks(name, method, control, preset):
    treated, plain = (ood.EXPERIMENTS[name].runs(preset, "standard", m) for m in (method, control))
    assert [replace(r, methods=()).id for r in treated] == [
        replace(r, methods=()).id for r in plain
    ]


def noise():
    split = ood.Split(torch.rand(10, 3, 28, 28), torch.arange(10))
    return ood.Domains({"source": {"train": split, "valid": split}, "shifted": {"test": split}})


def shrunk(run, steps):
    return replace(run, data=ood.Spec(noise), steps=steps, batch_size=4, eval_every=1)


def test_the_held_resnet_is_the_penalised_one_until_it_is_held(tmp_path):
    penalty, _, held = (
        shrunk(run, 4) for run in ood.CMNIST.runs("cpu", "ResNet-20 variant, 24 epochs")
    )
    *watched, hold = held.methods
    free = ood.execute(replace(penalty, methods=penalty.methods[:1]), tmp_path, "cpu")
    held = ood.execute(replace(held, methods=[*watched, hold.replace(after=2)]), tmp_path, "cpu")
    assert held.logs["loss"][:3] == free.logs["loss"][:3]
    assert held.scores["shifted"]["test"]["loss"][:2] == free.scores["shifted"]["test"]["loss"][:2]
    assert [change > 0 for change in held.logs["first_change"]] == [True, True, False, False]


def test_the_mixed_precision_runs_take_a_step(tmp_path):
    runs = [
        *ood.CMNIST.runs("gpu", method="adabn"),
        *ood.DIGIT_TRANSFER.runs("gpu", method="repaint"),
    ]
    for run in runs:
        result = ood.execute(shrunk(run, 1), tmp_path)
        assert run.precision == "float16" and math.isfinite(result.logs["loss"][0])


def test_averaging_draws_changes_no_step_and_saves_what_it_scored(tmp_path):
    averaged = shrunk(ood.MECHANISM.runs("cpu", "8 draws")[0], 12)
    plain = replace(averaged, model=averaged.model.replace(draws=1), methods=averaged.methods[:-1])
    with_draws, without = (ood.execute(run, tmp_path, "cpu") for run in (averaged, plain))
    assert with_draws.logs["loss"] == without.logs["loss"]
    last = without.scores["shifted"]["test"]
    assert with_draws.logs["shifted, last draw"] == pytest.approx(last["accuracy"])
    torch.manual_seed(0)
    saved = ood.evaluate(ood.load_model(tmp_path / averaged.id), noise()["shifted"]["test"])
    assert saved["loss"] == pytest.approx(with_draws.scores["shifted"]["test"]["loss"][-1], 1e-4)
    assert saved["loss"] != pytest.approx(last["loss"][-1], 1e-4)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_a_stored_resnet_keeps_its_activated_shortcuts(tmp_path, batch_norm):
    options = {"depth": 8, "batch_norm": batch_norm}
    fresh = ood.Run(ood.Spec(noise), ood.Spec("resnet", **options), steps=1, batch_size=4)
    stored = ood.Run.from_json(fresh.to_json() | {"model": {"call": "resnet", "with": options}})
    assert stored.id != fresh.id and stored.model.replace() == stored.model
    ood.execute(stored, tmp_path, "cpu")
    x, w = torch.rand(2, 3, 28, 28), load_file(tmp_path / stored.id / "model.safetensors")

    def activate(h, name):
        stats = (w[f"{name}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        return (F.batch_norm(h, *stats) if batch_norm else h).relu()

    h = F.conv2d(x, w["0.weight"])
    for i, stride in (1, 1), (2, 2), (3, 2):
        active = activate(h, f"{i}.activate.0")
        inner = F.conv2d(active, w[f"{i}.branch.0.weight"], None, stride, 1)
        out = F.conv2d(activate(inner, f"{i}.branch.1.0"), w[f"{i}.branch.2.weight"], padding=1)
        h = out + (h if stride == 1 else F.conv2d(active, w[f"{i}.project.weight"], None, 2))
    for spec in None, fresh.model:
        model = ood.load_model(tmp_path / stored.id, spec)
        torch.testing.assert_close(model(x), h.mean((2, 3)) @ w["6.weight"].T)
