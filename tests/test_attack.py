"PGD against an independent implementation, and against attacks with a known answer."

import contextlib
import copy

import foolbox
import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from torch import nn

from corr_ood.callback.perturb import PGD
from corr_ood.errors import InputError
from corr_ood.losses.perturb import pgd_attack


@pytest.mark.parametrize("steps", [1, 7])
def test_pgd_matches_foolbox(steps):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(144, 5)]
    model, x, y = nn.Sequential(*layers).eval(), torch.rand(8, 3, 8, 8), torch.randint(5, (8,))
    attack = foolbox.attacks.LinfPGD(abs_stepsize=2 / 255, steps=steps, random_start=False)
    theirs = attack.run(foolbox.PyTorchModel(model, (0, 1), "cpu"), x, y, epsilon=8 / 255)
    ours = pgd_attack(model.train(), x, y, 8 / 255, steps, 2 / 255, random_start=False)
    torch.testing.assert_close(ours, theirs)


def test_train_mode_attacks_with_batch_statistics_and_keeps_the_running_ones():
    class Seen(Callback):
        def after_pred(self):
            self.inputs = self.learn.xb[0]

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3))
    x, y = torch.rand(12, 6, requires_grad=True), torch.arange(12) % 3
    twin = copy.deepcopy(model)
    (slope,) = torch.autograd.grad(F.cross_entropy(twin(x), y), x)
    cbs = [PGD(0.1, 1, 0.1, random_start=False, train_mode=True), seen := Seen()]
    dls = DataLoaders([(x.detach(), y)], [], device="cpu")
    Learner(dls, model, nn.CrossEntropyLoss(), cbs=cbs).fit(1)
    torch.testing.assert_close(seen.inputs, (x + 0.1 * slope.sign()).clamp(0, 1))
    assert model[1].num_batches_tracked == 1


class Wrapped(nn.Module):
    def __init__(self, model, after):
        super().__init__()
        self.model, self.after = model, after

    def forward(self, x):
        return self.after(self.model(x))


@pytest.fixture
def linear():
    "A linear model of two classes, its inputs and labels, and the best attack of size 0.1."
    torch.manual_seed(0)
    model, x, y = nn.Linear(6, 2), torch.rand(10, 6), torch.arange(10) % 2
    towards_truth = (model.weight[y] - model.weight[1 - y]).sign().detach()
    return model, x, y, (x - 0.1 * towards_truth).clamp(0, 1)


OUTPUTS = {  # what the model returns, and the labels that go with it
    "saturated": (lambda z: 1e5 * z, lambda y: y),
    "labels in a column": (lambda z: z, lambda y: y[:, None]),
    "one logit": (lambda z: z.diff(), lambda y: y[:, None].float()),
    "one flat logit, saturated": (lambda z: 1e5 * z.diff()[:, 0], lambda y: y),
    "tuple": (lambda z: (z, -z), lambda y: y),
    "mapping": (lambda z: {"hidden": -z, "logits": z}, lambda y: y),
    "probabilities as targets": (lambda z: z, lambda y: F.one_hot(y).float()),
    "several labels": (lambda z: z.diff().expand(-1, 3), lambda y: y[:, None].expand(-1, 3)),
    "per pixel": (lambda z: z[..., None].expand(-1, -1, 4), lambda y: y[:, None].expand(-1, 4)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OUTPUTS)
def test_the_default_loss_finds_the_best_attack(linear, name):
    (model, x, y, best), (after, labels) = linear, OUTPUTS[name]
    torch.testing.assert_close(pgd_attack(Wrapped(model, after), x, labels(y), 0.1), best)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("loss_func", [None, F.cross_entropy])
def test_any_gradient_mode(linear, mode, loss_func):
    model, x, y, best = linear
    with mode():
        found = pgd_attack(model, x + 0, y + 0, 0.1, loss_func=loss_func)
    torch.testing.assert_close(found, best)
    assert not found.requires_grad


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(linear, dtype):
    model, x, y, best = linear
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(pgd_attack(model, x, y, 0.1), best)
    found = pgd_attack(model.to(dtype), x.to(dtype), y, 0.1)
    torch.testing.assert_close(found, best.to(dtype), atol=0.01, rtol=0)


def test_a_compiled_model(linear):
    model, x, y, best = linear
    compiled = torch.compile(model, backend="aot_eager")
    torch.testing.assert_close(pgd_attack(compiled, x, y, 0.1), best)


@pytest.mark.parametrize("after", [lambda z: 1e5 * z, torch.round, lambda z: z * torch.nan])
def test_a_vanished_gradient_is_reported(linear, after):
    model, x, _, _ = linear
    y = model(x).argmax(1)
    with pytest.warns(UserWarning, match="gradient vanished"):
        found = pgd_attack(Wrapped(model, after), x, y, 1e-3, loss_func=F.cross_entropy)
    assert (found - x).abs().max() <= 1.001e-3


def test_what_cannot_be_attacked_is_refused(linear):
    model, x, y, _ = linear
    with pytest.raises(InputError, match="No gradient"):
        pgd_attack(Wrapped(model, torch.detach), x, y, 0.1)
    with pytest.raises(InputError, match="continuous"):
        pgd_attack(model, x.byte(), y, 0.1)
    with pytest.raises(InputError, match="before normalising"):
        pgd_attack(model, 4 * x - 2, y, 0.1)


def test_the_attack_leaves_no_trace_in_the_model(linear):
    first, x, y, _ = linear
    model = nn.Sequential(first, nn.BatchNorm1d(2), nn.Dropout().eval())
    pgd_attack(model, x, y, 0.1)
    assert [layer.training for layer in model] == [True, True, False]
    assert model[1].num_batches_tracked == 0 and first.weight.grad is None
