"Wrapped, compiled and many-headed models take the step that the plain model takes."

import copy
from collections import namedtuple
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from learners import close, gradient, learner, step, weights
from torch import nn
from torch.utils.checkpoint import checkpoint

from corr_ood import all as ood

torch.manual_seed(0)
X, DOMAIN, Y = torch.rand(12, 4), torch.arange(12) // 4, torch.arange(12) % 3
BATCH, LOSS = (X, DOMAIN, Y), nn.CrossEntropyLoss()
NET = nn.Sequential(nn.Linear(4, 5), nn.ReLU(inplace=True), nn.BatchNorm1d(5), nn.Linear(5, 3))
METHODS = {
    "rvp": partial(ood.RVP, 2),
    "irm": partial(ood.IRM, 2),
    "clp": ood.CLP,
    "correlation": ood.CorrelationPenalty,
    "pgd": partial(ood.PGD, 0.1, steps=2),
    "alp": partial(ood.ALP, steps=2),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
Heads = namedtuple("Heads", "logits features")


class Around(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.net, self.call = copy.deepcopy(NET), call

    def forward(self, x):
        return self.call(self.net, x)


class KeepLogits(Callback):
    def after_pred(self):
        self.learn.pred = self.pred[0]


SHAPES = {
    "tuple": (lambda net, x: (net(x), x.sum()), lambda out, y: LOSS(out[0], y)),
    "named": (lambda net, x: Heads(net(x), [x]), lambda out, y: LOSS(out.logits, y)),
    "dict": (lambda net, x: {"x": x, "logits": net(x)}, lambda out, y: LOSS(out["logits"], y)),
    "picked by a callback": (lambda net, x: (net(x), x), LOSS, KeepLogits),
    "checkpointed": (partial(checkpoint, use_reentrant=False), LOSS),
    "torch.func": (
        lambda net, x: torch.func.functional_call(net, dict(net.named_parameters()), x),
        LOSS,
    ),
}


@every_method
@pytest.mark.parametrize("shape", SHAPES)
def test_the_form_of_a_model_does_not_change_its_step(method, shape):
    call, loss, *cbs = SHAPES[shape]
    close(step(Around(call), loss, BATCH, method(), *cbs), step(NET, LOSS, BATCH, method()))


@every_method
def test_data_parallel_is_seen_through(method):
    wrapped = nn.DataParallel(copy.deepcopy(NET), device_ids=[0]).cpu()
    wrapped.device_ids = []  # on the CPU, even where there is a GPU
    close(step(wrapped, LOSS, BATCH, method()), step(NET, LOSS, BATCH, method()))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_model_compiled_before_the_methods_came_stays_compiled(in_place):
    graphs, calls = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *inputs: calls.append(1) or graph(*inputs)

    def trained(model):
        torch.manual_seed(0)
        learner(model, LOSS, [(X, Y)]).fit(1, 0.1)
        cbs = [ood.CorrelationPenalty(layer="net.0"), ood.RVP(2), ood.IRM(), ood.PGD(0.1, steps=1)]
        learn = learner(model, LOSS, [BATCH], cbs)
        learn.fit(3, 0.1)
        before = len(graphs), len(calls)
        learn.fit(2, 0.1)
        return list(model.state_dict().values()), len(graphs) - before[0], len(calls) - before[1]

    model, expected = Around(nn.Module.__call__), trained(Around(nn.Module.__call__))[0]
    try:
        if in_place:
            model.compile(backend=backend)
        got, recompiled, ran = trained(model if in_place else torch.compile(model, backend=backend))
    finally:
        torch.compiler.reset()
    torch.testing.assert_close(got, expected)
    assert recompiled == 0 and ran >= 6  # an attack, a step and a validation in each epoch


def test_the_correlation_penalty_takes_a_linear_layers_units_for_its_channels():
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Flatten(), nn.Linear(30, 3)), torch.rand(12, 6, 4)
    tokens = [model[0](x)[Y == k].flatten(0, 1) for k in range(3)]
    term = sum((h - h.mean(0)).square().sum() for h in tokens)
    expected = gradient(model, LOSS(model(x), Y) + term)
    close(step(model, LOSS, (x, Y), ood.CorrelationPenalty(1)), expected)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_reentrant_checkpointing_is_refused_with_its_cure():
    model = Around(lambda net, x: net[2:](checkpoint(net[:2], x, use_reentrant=True)))
    with pytest.raises(ood.InputError, match="use_reentrant=False"):
        step(model, LOSS, BATCH, ood.CorrelationPenalty())


@every_method
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_half_precision(method, dtype):
    class Widen(Callback):
        def after_pred(self):
            self.learn.pred = self.pred.float()

    model = nn.Sequential(NET[0], nn.Tanh(), NET[3])
    got = step(copy.deepcopy(model).to(dtype), LOSS, (X.to(dtype), DOMAIN, Y), method(), Widen())
    close(got.float(), step(model, LOSS, BATCH, method()), 0.15)


class ManyInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.eye, self.chart = nn.Conv2d(3, 3, 4), nn.Linear(4, 3)

    def forward(self, left, right, chart):
        if self.training:
            self.shown = left, right, chart
        return self.eye(left - 2 * right).flatten(1) + self.chart(chart)


@pytest.mark.parametrize("inputs, moved", [(None, [0.1, 0.1, 0]), ([1, -1], [0, 0.1, 0.1])])
@pytest.mark.parametrize("method", [ood.PGD, ood.ALP])
def test_the_images_among_several_inputs_are_attacked(method, inputs, moved):
    model, xb = ManyInputs(), (torch.rand(12, 3, 4, 4), torch.rand(12, 3, 4, 4), X)
    learner(model, LOSS, [(*xb, Y)], method(eps=0.1, steps=2, inputs=inputs)).fit(1)
    got = [(shown - x).abs().max().item() for shown, x in zip(model.shown, xb, strict=True)]
    assert got == pytest.approx(moved, abs=1e-6)


def test_a_loss_with_two_targets():
    def loss(z, y, weight):
        return (F.cross_entropy(z, y, reduction="none") * weight).mean()

    model, weight = copy.deepcopy(NET), torch.rand(12)
    learn = learner(
        model, loss, [(*BATCH, weight)], [ood.PGD(0.1, 1, 0.1, False), ood.GroupDRO(exact=True)]
    )
    learn.dls.n_inp = 2
    learn.fit(1, 1.0)
    twin = copy.deepcopy(NET)
    z = twin(ood.pgd_attack(twin, X, Y, 0.1, 1, 0.1, False))
    worst = max(loss(*(t[DOMAIN == d] for t in (z, Y, weight))) for d in range(3))
    close(weights(NET) - weights(model), gradient(twin, worst))


@pytest.mark.parametrize(
    "names", [[-1, 0, 1], [10**15, 5, -(10**15)], [2**62, 0, -(2**62)], ["oslo", "bern", "rome"]]
)
@pytest.mark.parametrize("method", [partial(ood.GroupDRO, 1), partial(ood.IRM, split=True)])
def test_domains_may_be_any_integers_or_names(method, names):
    domain = [names[d] for d in DOMAIN]
    batch = X, tuple(domain) if isinstance(names[0], str) else torch.tensor(domain), Y
    got, expected = (step(NET, LOSS, b, method(), steps=3, lr=0.1) for b in (batch, BATCH))
    close(got, expected)
