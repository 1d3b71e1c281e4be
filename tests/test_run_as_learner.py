"A callback does in a `Run` what it does on a stock `Learner`."

import random
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import toys
from fastai.callback import core
from fastai.callback.core import Callback, event
from fastai.callback.training import GradientAccumulation, GradientClip
from fastai.learner import Learner
from fastai.optimizer import OptimWrapper
from torch import nn

from corr_ood import all as ood
from corr_ood.all import Run, Spec

BASE = Run(Spec(toys.sites), Spec(toys.network), steps=8, batch_size=8, eval_every=8)
HEARD = []


class Spy(Callback):
    order = 0.5

    def __call__(self, name):
        if name != event.after_create:
            HEARD.append((name, self.training, self.model.training, torch.is_grad_enabled()))


class Cancel(Callback):
    run_valid = False

    def __init__(self, what, when, step, order=0):
        self.what, self.at, self.order = what, step, order
        setattr(self, when, self.cancel)

    def cancel(self):
        if self.train_iter == self.at:
            raise getattr(core, f"Cancel{self.what}Exception")


class Visitor(Callback):
    "Brings a penalty in for a few steps."

    run_valid = False

    def after_batch(self):
        if self.train_iter == 3:
            self.learn.add_cb(Shrink()).remove_cb(self)


class Shrink(Callback):
    def after_step(self):
        self.model[0].weight.data *= 0.9
        if self.train_iter == 5:
            self.learn.remove_cb(self)


class Scaled(Callback):
    "Acts in validation too."

    def before_batch(self):
        self.learn.xb = (2 * self.x + 1,)


class Head(ood.PenaltyCallback):
    def before_fit(self):
        super().before_fit()
        self.head = nn.Linear(16, 3)

    def penalty(self):
        return F.cross_entropy(self.head(self.features), ood.batch_domain(self.learn))


class Grouped(Head):
    def before_fit(self):
        super().before_fit()
        self.learn.opt.opt.add_param_group({"params": [*self.head.parameters()], "lr": 0.1})


class LateHead(Head):
    "Makes its head when it knows the width."

    before_fit = ood.PenaltyCallback.before_fit

    def penalty(self):
        if "head" not in vars(self):
            self.head = nn.Linear(self.features.shape[1], 3)
        return super().penalty()


class BackAtTheStart(Callback):
    "Halves the weights for validation, and counts on the next epoch to undo that."

    halved = False

    def before_validate(self):
        self.halved, self.model[0].weight.data = True, self.model[0].weight.data / 2

    def before_train(self):
        if self.halved:
            self.halved, self.model[0].weight.data = False, self.model[0].weight.data * 2


class Finally(Callback):
    def after_fit(self):
        self.model[0].weight.data.neg_()


CALLBACKS = [
    *map(Spec, (Visitor, Scaled, Head, Grouped, LateHead, BackAtTheStart, Finally, GradientClip)),
    Spec(Cancel, what="Batch", when="before_batch", step=0),
    Spec(Cancel, what="Batch", when="before_step", step=4, order=20),
    Spec(Cancel, what="Step", when="before_step", step=2, order=20),
    Spec(Cancel, what="Backward", when="before_backward", step=1),
    Spec(Cancel, what="Train", when="after_step", step=7),
    Spec(Cancel, what="Fit", when="after_loss", step=6),
    Spec(GradientAccumulation, n_acc=48),
    Spec("GroupDRO", eta=1),
    Spec("CORAL"),
    Spec("DANN", hidden=4),
    Spec("AverageWeights", start=1),
    Spec("InputNoise", std=0.1),
]


def on_a_learner(run):
    torch.manual_seed(0)
    dls = ood.domain_loaders(toys.sites(0), run.batch_size, device="cpu")
    dls.train.steps = run.steps
    torch.manual_seed(0)
    model, adam = toys.network(2), partial(OptimWrapper, opt=torch.optim.Adam, fused=True)
    cbs = [core.TrainEvalCallback(), *(spec.build() for spec in run.methods)]
    Learner(dls, model, nn.CrossEntropyLoss(), adam, cbs=cbs, default_cbs=False).fit(1, 1e-3)
    return model


def kept(run, folder):
    result = ood.execute(run, folder, "cpu")
    assert result.status == "done"
    assert {len(column) for column in result.logs.values()} == {len(result.steps)}
    return ood.load_model(folder / run.id, run.model)


@pytest.mark.parametrize("seed", range(len(CALLBACKS)))
def test_random_callbacks_hear_the_same_and_reach_the_same_weights(seed, tmp_path):
    others = random.Random(seed).sample(CALLBACKS[:seed] + CALLBACKS[seed + 1 :], 3)
    run = replace(BASE, methods=[CALLBACKS[seed], *others, Spec(Spy)])
    HEARD.clear()
    expected, theirs = on_a_learner(run).state_dict(), HEARD.copy()
    HEARD.clear()
    torch.testing.assert_close(kept(run, tmp_path).state_dict(), expected)
    last = [heard[0] for heard in theirs].index("after_fit") + 1
    assert [heard[0] for heard in HEARD] == [heard[0] for heard in theirs]
    assert HEARD[: last - 2] == theirs[: last - 2]  # a run leaves the model's modes as they were
    if not {Spec(BackAtTheStart), CALLBACKS[-2]} <= set(run.methods):  # each undoes its own swap
        often = kept(replace(run, eval_every=3), tmp_path)
        torch.testing.assert_close(often.state_dict(), expected)


@pytest.mark.parametrize("spec", [Spec(Finally), Spec(BackAtTheStart), Spec("AverageWeights")])
@pytest.mark.parametrize("keep", ["last", "validation"])
def test_the_weights_that_are_kept_are_those_that_were_scored(spec, keep, tmp_path):
    run = replace(BASE, methods=[spec], eval_every=3, keep=keep, optimizer=Spec("adam", lr=0.03))
    model, result = kept(run, tmp_path), ood.execute(run, tmp_path)
    valid = [result.scores[name]["valid"] for name in "abc"]
    means = torch.tensor([each["accuracy"] for each in valid]).double().mean(0)
    torch.manual_seed(0)
    loss = ood.evaluate(model, toys.sites(0)["a"]["valid"])["loss"]
    assert loss == pytest.approx(valid[0]["loss"][-1 if keep == "last" else means.argmax()], 1e-4)


def test_scores_pass_through_the_callbacks_and_cannot_be_cancelled(tmp_path):
    skip = Spec(Cancel, what="Valid", when="before_validate", step=8)
    torch.manual_seed(0)
    split = toys.sites(0)["a"]["valid"]
    for methods, x in [([Spec(Scaled)], 2 * split.x + 1), ([skip], split.x)]:
        run = replace(BASE, methods=methods)
        score = ood.evaluate(kept(run, tmp_path), ood.Split(x, split.y))
        found = ood.execute(run, tmp_path).scores["a"]["valid"]
        assert (found["n"], found["loss"][0]) == (len(x), pytest.approx(score["loss"], 1e-4))


@pytest.mark.parametrize("spec", CALLBACKS[8:12], ids=lambda spec: spec.options["when"])
def test_a_cancelled_step_in_half_precision(spec, tmp_path):
    run = replace(BASE, methods=[spec], optimizer=Spec("sgd"))
    half, full = (kept(replace(run, precision=p), tmp_path) for p in ("float16", "float32"))
    torch.testing.assert_close(half.state_dict(), full.state_dict(), atol=3e-3, rtol=0)


@pytest.mark.parametrize("kind", [Head, Grouped, LateHead, ood.DANN, ood.AverageWeights])
def test_what_a_callback_holds_is_resumed(kind, tmp_path, capsys):
    run = replace(BASE, methods=[Spec(kind)], lr_schedule=ood.Cosine(8), eval_every=5)
    with pytest.raises(KeyboardInterrupt):
        ood.execute(run, tmp_path / "cut", "cpu", 0, toys.stop_at(6))
    resumed, whole = (kept(run, tmp_path / name).state_dict() for name in ("cut", "whole"))
    assert "from step 5" in capsys.readouterr().err
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_crash_keeps_its_traceback_until_the_run_succeeds(tmp_path, monkeypatch):
    run = replace(BASE, methods=[Spec(toys.Crash)])
    monkeypatch.setenv("TOY_CRASH", "1")
    with pytest.raises(RuntimeError):
        ood.execute(run, tmp_path)
    assert "in after_batch" in (path := tmp_path / run.id / "traceback.txt").read_text()
    monkeypatch.delenv("TOY_CRASH")
    assert ood.execute(run, tmp_path).status == "done" and not path.exists()
