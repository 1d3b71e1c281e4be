"A method acts, or says that it cannot. It never trains as ERM in silence."

import copy
from functools import partial

import pytest
import torch
from fastai.callback import schedule  # noqa: F401  (it adds fine_tune)
from fastai.callback.core import Callback, CancelStepException
from fastai.callback.tracker import EarlyStoppingCallback, SaveModelCallback
from fastai.torch_core import params
from learners import close, learner, step, weights
from torch import nn

from corr_ood import all as ood

torch.manual_seed(0)
X, DOMAIN, Y = torch.rand(12, 4), torch.arange(12) // 4, torch.arange(12) % 3
BATCH, LOSS, NET = (X, DOMAIN, Y), nn.CrossEntropyLoss(), nn.Linear(4, 3)


def fit(method, batches=(BATCH,), model=NET, epochs=1, cbs=(), **options):
    learn = learner(copy.deepcopy(model), LOSS, batches, [method, *cbs], **options)
    learn.fit(epochs, 0.1)
    return learn


@pytest.mark.parametrize("method", [ood.RVP, ood.GroupDRO])
def test_batches_of_one_domain_each_are_reported(method):
    with pytest.warns(UserWarning, match="3 of 3 batches held only one"):
        fit(method(), list(zip(*(t.split(4) for t in BATCH), strict=True)))


@pytest.mark.parametrize("method", [ood.RVP, ood.IRM])
@pytest.mark.parametrize("known", [False, True])
def test_data_of_one_domain_is_refused(method, known):
    batches = type("Batches", (list,), {"domain_sizes": [0, 12] if known else None})
    method = method()
    with pytest.raises(ood.InputError, match="hold only one"):
        fit(method, batches([(X, 0 * DOMAIN + 1, Y)]))
    assert method.steps_done == (0 if known else 1)


@pytest.mark.parametrize(
    "methods, batch, message",
    [
        ([ood.RVP()], (X, Y), "needs each example's domain"),
        ([ood.RVP(), ood.VREx()], BATCH, "only one risk objective"),
        ([ood.RVP(adjust=1)], BATCH, "size of every domain"),
        ([ood.VIB()], BATCH, "VariationalHead"),
        ([ood.CorrelationPenalty()], (X, X[:, :3]), "needs class labels"),
        ([ood.CorrelationPenalty(layer=nn.Identity())], BATCH, "never called"),
        *[([m], (Y[:, None], X[:, :0], Y), "no continuous") for m in (ood.PGD(1), ood.ALP())],
        *[([m], (X.byte(), Y), "no continuous") for m in (ood.InputNoise(1), ood.RandConv())],
    ],
)
def test_what_cannot_work_is_refused(methods, batch, message):
    with pytest.raises(ood.InputError, match=message):
        step(NET, LOSS, batch, *methods)


def test_a_frozen_layer_is_refused():
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), NET)
    with pytest.raises(ood.InputError, match="frozen"):
        fit(ood.CorrelationPenalty(), model=model)


def test_fine_tune_may_begin_frozen_since_it_unfreezes():
    def tuned(*cbs):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))
        learn = learner(model, LOSS, [(X, Y)] * 2, cbs, splitter=lambda m: [params(x) for x in m])
        learn.fine_tune(1, 0.1)
        return model[0].weight

    assert not torch.allclose(tuned(ood.CorrelationPenalty(10)), tuned())


def test_an_attack_without_a_gradient_is_reported():
    blind = nn.Sequential(nn.Threshold(2, 0), NET)
    with pytest.warns(UserWarning, match="gradient"):
        fit(ood.PGD(0.1, steps=1), model=blind)


def test_a_skipped_step_leaves_no_trace():
    class OverflowOnce(Callback):
        def after_pred(self):
            if self.training and self.epoch == 1:
                self.learn.pred = self.pred * torch.inf

        def before_step(self):
            if self.epoch == 1:
                raise CancelStepException

    skipping, steady = (ood.GroupDRO(ood.Warmup(5, steps=2, initial=1)) for _ in "ab")
    got = step(NET, LOSS, BATCH, skipping, OverflowOnce(), steps=5)
    close(got, step(NET, LOSS, BATCH, steady, steps=4))
    assert skipping.steps_done == 4


class Remember(Callback):
    def after_create(self):
        self.seen = []

    def after_train(self):
        self.seen.append(weights(self.model))


@pytest.mark.parametrize(
    "weight, best",
    [(ood.Warmup(1, 6), 3), (ood.Warmup(1, 5), 3), (lambda step: 1 + (step >= 6), 3), (1, 0)],
)
@pytest.mark.parametrize("monitor, sign", [("score", -1), ("error", 1)])
def test_a_warm_up_is_never_the_best_epoch(tmp_path, weight, best, monitor, sign):
    memory = Remember()

    def ever_worse(pred, y):
        return torch.tensor(sign * len(memory.seen))

    ever_worse.__name__ = monitor
    cbs = [memory, SaveModelCallback(monitor), EarlyStoppingCallback(monitor, patience=2)]
    learn = fit(ood.RVP(weight), [BATCH] * 2, epochs=9, cbs=cbs, metrics=ever_worse, path=tmp_path)
    assert len(memory.seen) == best + 3
    assert torch.equal(weights(learn.model), memory.seen[best])


def test_a_fit_that_ends_in_its_warm_up_says_so(recwarn):
    fit(ood.RVP(ood.Warmup(5, steps=2)), epochs=3)
    assert not [w for w in recwarn if "warm-up" in str(w.message)]
    with pytest.warns(UserWarning, match="within the warm-up of RVP"):
        fit(ood.RVP(ood.Warmup(5, steps=2)), epochs=2)


@pytest.mark.parametrize(
    "method",
    [
        partial(ood.RVP, reset_opt=True),
        partial(ood.GroupDRO, 1),
        lambda: ood.CLP(lambda step: 1 + step),
    ],
)
def test_a_methods_state_is_all_that_it_needs_to_go_on(method, tmp_path):
    first, second, batch = method(), method(), (X, 10**9 * DOMAIN - 1, Y)
    model = fit(first, [batch], epochs=2).model
    torch.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    assert second.weight == first.weight
    assert torch.equal(step(model, LOSS, batch, second), step(model, LOSS, batch, first))


def test_group_dro_loads_weights_that_were_stored_without_ids():
    method = ood.GroupDRO(0)
    method.load_state_dict({"steps_done": 4, "last_weight": 0, "log_q": torch.tensor([0, 50.0, 0])})
    close(step(NET, LOSS, BATCH, method), step(NET, LOSS, (X[4:8], Y[4:8])))
