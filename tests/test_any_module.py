"Features, attacks, AdaBN and domains, on the modules and loaders that users really have."

import copy

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from fastai.data.core import Datasets
from fastai.learner import Learner, load_learner
from fastai.losses import CrossEntropyLossFlat
from learners import close, gradient, learner, step, weights
from torch import nn
from torch.nn.utils import parametrizations, prune

from corr_ood import all as ood

torch.manual_seed(0)
X, DOMAIN, Y = torch.rand(12, 4), torch.arange(12) // 4, torch.arange(12) % 3
NAMES = np.array(["bern", "oslo", "rome"])[DOMAIN]


class HeadFirst(nn.Module):
    def __init__(self, head=None):
        super().__init__()
        self.head, self.norm = head or nn.Linear(5, 3), nn.LayerNorm(3)
        self.body = nn.Sequential(nn.Linear(4, 5), nn.Dropout(), nn.Tanh())

    def forward(self, x):
        return self.norm(self.head(input=self.body(x)))


class SmallFeatures(ood.PenaltyCallback):
    def penalty(self):
        return self.features.square().mean()


class SmallerStill(ood.CLP):
    uses_features = True

    def penalty(self):
        return self.features.square().mean()


@pytest.mark.parametrize("method", [SmallFeatures, SmallerStill])
@pytest.mark.parametrize("head", [None, parametrizations.weight_norm(nn.Linear(5, 3))])
def test_features_enter_the_last_layer_called_in_the_pass_that_trains(method, head):
    model = HeadFirst(head)
    torch.manual_seed(0)
    h = model.body(X)
    expected = gradient(
        model, F.cross_entropy(model.norm(model.head(h)), Y) + 3 * h.square().mean()
    )
    close(step(model, F.cross_entropy, (X, Y), method(3)), expected)


def test_features_are_read_from_a_model_that_was_compiled_first():
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    expected = step(model, F.cross_entropy, (X, Y), SmallFeatures(3), steps=2)
    compiled = torch.compile(copy.deepcopy(model), backend="eager")
    try:
        compiled(X)
        learner(compiled, F.cross_entropy, [(X, Y)], SmallFeatures(3)).fit(2, 1.0)
    finally:
        torch.compiler.reset()
    close(weights(model) - weights(compiled), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_subclass_may_use_the_name_and_a_scripted_model():
    class Own(ood.PenaltyCallback):
        def after_pred(self):
            self.features = 2 * self.pred

        def penalty(self):
            return self.features.sum()

    model = nn.Linear(4, 3)
    expected = gradient(model, F.cross_entropy(model(X), Y) + 2 * model(X).sum())
    for each in (model, torch.jit.script(copy.deepcopy(model))):
        before = weights(each)
        learner(each, F.cross_entropy, [(X, Y)], Own()).fit(1, 1.0)
        close(before - weights(each), expected)
        assert not each._forward_hooks and not each._forward_pre_hooks


def test_features_that_cannot_learn_are_reported():
    with pytest.raises(ood.InputError, match="no gradient"):
        step(nn.Linear(4, 3), F.cross_entropy, (X, Y), SmallFeatures())


class InHalf(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.float16):
            return super().forward(x).float()


@pytest.mark.filterwarnings("ignore:The gradient vanished")
@pytest.mark.parametrize("owner, moved", [("opt", True), ("learn", True), (None, False)])
def test_an_attack_in_float16_uses_the_loss_scale_of_training(owner, moved):
    model, seen = InHalf(4, 2), []
    model.weight.data = torch.tensor([[0.1] * 4, [-0.1] * 4])
    model.bias.data = torch.tensor([7.0, -7])  # so sure of class 0 that the gradient is 1e-8
    watch = Callback(after_pred=lambda cb: seen.append(cb.x))
    attack = ood.PGD(0.1, 1, random_start=False, bounds=None)
    learn = learner(model, F.cross_entropy, [(X, 0 * Y)], [attack, watch])
    learn.create_opt()
    if owner:  # where a Run and `to_fp16` keep theirs
        (learn.opt if owner == "opt" else learn).scaler = torch.amp.GradScaler("cpu")
    learn.fit(1, 0)
    torch.testing.assert_close(seen[0], X - 0.1 * moved)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm = nn.Linear(4, 3), nn.BatchNorm1d(3)

    def forward(self, left, right):
        return self.norm(self.mix(left - 2 * right))


class OnePair(TwoInputs):
    def forward(self, pair):
        return super().forward(*pair)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "remake",
    [
        nn.utils.weight_norm,
        parametrizations.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
@pytest.mark.parametrize(
    "kind, batch",
    [
        (TwoInputs, lambda x: [x, x.square()]),
        (TwoInputs, lambda x: {"right": x.square(), "left": x}),
        (OnePair, lambda x: (x, x.square())),
    ],
)
def test_adabn_takes_several_inputs_and_computed_weights(kind, batch, remake):
    model = kind()
    remake(model.mix)
    adapted = ood.adabn(model, map(batch, X.split([9, 3])))
    torch.testing.assert_close(adapted.norm.running_mean, model.mix(X - 2 * X.square()).mean(0))
    assert not model.norm.running_mean.any()


def test_adabn_reads_past_the_labels_when_the_norm_comes_first():
    model = nn.Sequential(nn.BatchNorm1d(X.shape[1]))
    labelled = [(x, torch.zeros(len(x))) for x in X.split([9, 3])]
    torch.testing.assert_close(ood.adabn(model, labelled)[0].running_mean, X.mean(0))


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(X.shape[1], momentum=0.3)

    def forward(self, x):
        return self.norm(x) - self.norm(input=x + 10)


@pytest.mark.parametrize("sizes", [[12], [9, 3]])
def test_adabn_counts_every_call_of_a_shared_layer(sizes):
    norm = ood.adabn(Twins(), X.split(sizes)).norm
    torch.testing.assert_close(norm.running_mean, X.mean(0) + 5)
    assert norm.momentum == 0.3 and not norm.training
    norm(X)
    assert norm.momentum == 0.3


@pytest.mark.parametrize("domain", [DOMAIN.numpy(), DOMAIN.tolist(), NAMES, NAMES.tolist()])
def test_domains_come_as_arrays_or_lists(domain):
    for function in (ood.domain_risks, ood.variance_bias, lambda *a: ood.irm_from_slopes(*a, True)):
        for given in (domain, pd.Series(domain)):
            torch.testing.assert_close(function(X[:, 0], given), function(X[:, 0], DOMAIN))
    model, beside = nn.Linear(4, 3), type("Batches", (list,), {"batch_domain": domain})
    expected = step(model, F.cross_entropy, (X, DOMAIN, Y), ood.RVP(2))
    close(step(model, F.cross_entropy, (X, domain, Y), ood.RVP(2)), expected)
    learner(twin := copy.deepcopy(model), F.cross_entropy, beside([(X, Y)]), ood.RVP(2)).fit(1, 1)
    close((model.weight - twin.weight).flatten(), expected[:12])


def input_of(row):
    return X[row]


def label_of(row):
    return Y[row]


def site_of(row):
    return NAMES[row]


@pytest.mark.filterwarnings("ignore:load_learner")
def test_a_loaded_learner_is_scored_by_domain(tmp_path):
    rows = Datasets(range(12), [[input_of], [label_of]], splits=[range(12)] * 2)
    dls = ood.with_domains(rows.dataloaders(bs=5, num_workers=0, device="cpu"), site_of)
    model = nn.Linear(4, 3)
    Learner(dls, model, CrossEntropyLossFlat(), metrics=ood.domain_metrics(dls)).export(
        tmp_path / "model.pkl"
    )
    each = (model(X).argmax(1) == Y).float().view(3, 4).mean(1).tolist()
    expected, learn = pytest.approx([*each, min(each)]), load_learner(tmp_path / "model.pkl")

    test = learn.dls.test_dl(range(12), with_labels=True)
    with pytest.warns(UserWarning, match="Call with_domains"):
        assert learn.validate(dl=test)[1:] == [None] * 4
    assert list(learn.validate(dl=ood.with_domains(test, site_of))[1:]) == expected
    assert len(ood.domain_metrics(test)) == 4

    learn.metrics = ood.domain_metrics(ood.with_domains(learn.dls, site_of))
    for _ in range(2):
        scores = learn.validate(dl=learn.dls.test_dl(range(12), with_labels=True))
        assert list(scores[1:]) == expected
    assert learn.metrics[1].name == "accuracy_oslo"


def test_accelerate_deals_out_the_batches_that_the_sampler_would(monkeypatch):
    shard = pytest.importorskip("accelerate.data_loader").BatchSamplerShard
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    for rank in (0, 1):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        own, given = (ood.DomainBatchSampler(DOMAIN, 1, seed=0) for _ in "ab")
        dealt = shard(given, 2, rank)
        assert len(dealt) == len(own) == 2
        assert [list(dealt), list(dealt)] == [list(own), list(own)]


def test_accelerate_may_not_part_the_domains_of_a_batch():
    shard = pytest.importorskip("accelerate.data_loader").BatchSamplerShard
    with pytest.raises(ood.InputError, match="split_batches"):
        next(iter(shard(ood.DomainBatchSampler(DOMAIN, 2), 2, 0, split_batches=True)))
