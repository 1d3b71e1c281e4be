"The callbacks among fastai's own learners, callbacks and conveniences."

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.callback.fp16 import MixedPrecision
from fastai.tabular.all import Categorify, Normalize, TabularDataLoaders, tabular_learner
from fastai.vision.all import (
    SGD,
    Callback,
    CrossEntropyLossFlat,
    DataLoaders,
    GradientAccumulation,
    ImageDataLoaders,
    Learner,
    MixUp,
    accuracy,
    imagenet_stats,
    load_learner,
    resnet18,
    set_seed,
    vision_learner,
)
from PIL import Image
from torch import nn

from corr_ood import all as ood

pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


@pytest.fixture
def vision(tmp_path):
    set_seed(0)
    paths = [tmp_path / f"site{i % 3}" / "ab"[i % 2] / f"{i}.png" for i in range(36)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.randint(0, 256, (32, 32, 3), dtype=np.uint8)).save(path)
    options = dict(bs=6, num_workers=0, batch_tfms=Normalize.from_stats(*imagenet_stats), seed=0)
    dls = ImageDataLoaders.from_path_func(tmp_path, paths, folder_name, **options)
    return ood.with_domains(dls, lambda path: path.parts[-3]), paths


def folder_name(path):
    return path.parent.name


def hooks(model):
    return sum(len(layer._forward_hooks) for layer in model.modules())


def test_vision_learner_trains_predicts_and_exports(vision, tmp_path):
    dls, paths = vision
    cbs = [ood.CorrelationPenalty(1e-4), ood.RVP(), ood.PGD(8 / 255, steps=1), ood.IRM()]
    metrics = [accuracy, *ood.domain_metrics(dls)]
    learn = vision_learner(dls, resnet18, pretrained=False, cbs=cbs, metrics=metrics)
    learn.fit_one_cycle(1)
    logged = dict(zip(learn.recorder.metric_names[1:], learn.recorder.values[0], strict=False))
    assert logged["correlation_penalty"] > 0 and logged["worst_accuracy"] <= logged["accuracy"]
    assert hooks(learn.model) == 0 and len(learn.validate()) == 1 + len(metrics)

    probabilities, targets = learn.get_preds()
    assert accuracy(probabilities, targets) == pytest.approx(logged["accuracy"])
    assert len(learn.get_preds(0)[0]) == len(dls.train_ds)  # not resampled by domain
    first = learn.predict(dls.valid.items[0])[2]
    torch.testing.assert_close(first, probabilities[0], atol=1e-4, rtol=0)
    learn.export(tmp_path / "model.pkl")
    reloaded = load_learner(tmp_path / "model.pkl").predict(dls.valid.items[0])[2]
    torch.testing.assert_close(reloaded, first, atol=1e-4, rtol=0)


def test_epsilon_is_in_pixels_under_fastais_normalisation(vision):
    moved = []

    class Before(Callback):
        def before_batch(self):
            self.learn.clean = self.x

        def after_pred(self):
            std = torch.tensor(imagenet_stats[1]).view(3, 1, 1)
            moved.append(float(((self.x - self.clean).cpu() * std).abs().max()))

    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
    Learner(vision[0], model, cbs=[ood.PGD(8 / 255), Before()]).fit(1)
    assert moved[0] == pytest.approx(8 / 255, abs=1e-5) and moved[-1] == 0


def test_mixup_is_refused_with_domain_risks(vision):
    learn = Learner(vision[0], nn.Sequential(nn.Flatten(), nn.Linear(3072, 2)), cbs=ood.VREx())
    with pytest.raises(ood.InputError, match="MixUp"):
        learn.fit(1, cbs=MixUp())


@pytest.mark.parametrize("target", ["ill", "score"])
def test_tabular_learners(tmp_path, target):
    set_seed(0)
    table = pd.DataFrame({"age": np.random.randn(90), "sex": ["f", "m"] * 45})
    table = table.assign(site=["x", "y", "z"] * 30, ill=(table.age > 0).map(str), score=table.age)
    options = dict(cat_names=["sex"], cont_names=["age"], y_names=target, bs=12)
    dls = TabularDataLoaders.from_df(table, tmp_path, [Categorify, Normalize], **options)
    cbs = [ood.VREx(), ood.PGD(0.1, steps=1, bounds=None)]
    cbs += [ood.CorrelationPenalty(1e-3)] if target == "ill" else []
    learn = tabular_learner(ood.with_domains(dls, "site"), layers=[16], cbs=cbs)
    learn.fit(4, 0.02)
    assert learn.recorder.values[-1][1] < learn.recorder.values[0][1]
    learn.export()
    loaded = load_learner(tmp_path / "export.pkl")
    torch.testing.assert_close(
        loaded.predict(table.iloc[0].drop(target))[2], learn.predict(table.iloc[0].drop(target))[2]
    )


def digits_learner(cbs, path="."):
    set_seed(0)
    dls = ood.domain_loaders(ood.colored_mnist(digits="bundled"), 32)
    metrics = ood.domain_metrics(dls)
    return Learner(
        dls, ood.mlp(392, 2, [8]), CrossEntropyLossFlat(), cbs=cbs, metrics=metrics, path=path
    )


def test_our_loaders_predict_and_export(tmp_path):
    learn = digits_learner([ood.RVP(), ood.CorrelationPenalty(1e-4)], tmp_path)
    learn.fit(1)
    probabilities, _ = learn.get_preds()
    item = learn.dls.valid.splits[0].x[0].cpu()
    learn.export()
    assert (tmp_path / "export.pkl").stat().st_size < 200_000  # without the data
    for each in (learn, load_learner(tmp_path / "export.pkl")):
        torch.testing.assert_close(each.predict(item)[2], probabilities[0])


def test_lr_find_leaves_the_schedule_and_weights_alone(tmp_path):
    cbs = [ood.GroupDRO(), ood.CLP(ood.Warmup(5, steps=3))]
    learn = digits_learner(cbs, tmp_path)
    assert learn.lr_find(num_it=30, show_plot=False).valley > 0
    assert (cbs[1].weight, len(cbs[0].log_q)) == (0, 0)


class CpuHalfPrecision(MixedPrecision):
    "fastai's callback targets CUDA. This gives it a CPU autocast and loss scaler."

    def before_fit(self):
        super().before_fit()
        self.autocast = torch.autocast("cpu", torch.float16)
        self.learn.scaler = torch.amp.GradScaler("cpu", init_scale=128)


@pytest.mark.parametrize("half", [False, True])
def test_accumulation_and_half_precision_scale_the_penalty_once(half):
    torch.manual_seed(0)
    batches = [(30 * torch.randn(64, 5), torch.arange(64) % 2, torch.arange(64) % 3) for _ in "ab"]
    model = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 3))
    x, _, y = map(torch.cat, zip(*batches, strict=True))
    term = ood.class_variance(model[0](x), y, "sum")
    assert term > torch.finfo(torch.float16).max
    losses = nn.functional.cross_entropy(model(x), y, reduction="none")
    total = ood.rvp(losses.view(-1, 2).mean(0), 1) + 1e-5 * term
    expected = model[0].weight - torch.autograd.grad(total, model[0].weight)[0]

    cbs = [GradientAccumulation(128), ood.RVP(1), ood.CorrelationPenalty(1e-5)]
    dls = DataLoaders(batches, batches, device="cpu")
    learn = Learner(dls, model, nn.CrossEntropyLoss(), SGD, cbs=cbs + [CpuHalfPrecision()] * half)
    learn.fit(1, lr=1)
    torch.testing.assert_close(model[0].weight, expected, atol=2e-2 if half else 1e-5, rtol=0)
    assert learn.recorder.values[0][2] == pytest.approx(term.item(), rel=1e-2)
    assert cbs[1].steps_done == 1


@pytest.mark.parametrize("event", ["before_batch", "after_pred", "before_step"])
def test_no_hook_survives_an_exception(event):
    def fail(self):
        raise RuntimeError("boom")

    learn = digits_learner([ood.CorrelationPenalty(), Callback(**{event: fail})])
    with pytest.raises(RuntimeError, match="boom"):
        learn.fit(1)
    assert hooks(learn.model) == 0
