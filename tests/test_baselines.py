"CORAL, DANN and weight averaging, and the modules that a method holds."

import copy
from functools import partial
from itertools import combinations

import fastai.callback.schedule  # noqa: F401 (adds Learner.lr_find)
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from fastai.callback.tracker import SaveModelCallback
from fastai.optimizer import Adam, OptimWrapper
from learners import close, gradient, learner, step, weights
from torch import nn

from corr_ood import all as ood

torch.manual_seed(0)
X, DOMAIN, Y = torch.randn(12, 4), torch.arange(12) % 3, torch.arange(12) // 6
BATCH, LOSS = (X, DOMAIN, Y), nn.CrossEntropyLoss()
NET = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 2))


@pytest.mark.parametrize("seed", range(5))
def test_coral_is_the_mean_over_pairs(seed):
    rng = np.random.default_rng(seed)
    domain = rng.permutation(np.repeat(np.arange(seed + 2), rng.integers(2, 9, seed + 2)))
    h = rng.normal(domain[:, None], 1 + domain[:, None], (len(domain), 4))
    gaps = [
        np.mean((a.mean(0) - b.mean(0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in combinations([h[domain == d] for d in set(domain)], 2)
    ]
    assert ood.coral(torch.tensor(h), domain).item() == pytest.approx(np.mean(gaps))


def test_the_critic_descends_the_loss_that_the_model_climbs():
    method = ood.DANN(0.5, hidden=3)
    method.critic(torch.zeros(1, 5))
    critic = copy.deepcopy(method.critic)
    moved = step(NET, LOSS, (X, 7 - 1000 * DOMAIN, Y), method)

    def guessing():
        return F.cross_entropy(critic(NET[:3](X))[:, :3], 2 - DOMAIN)

    close(moved, gradient(NET, LOSS(NET(X), Y) - 0.5 * guessing()))
    close(weights(critic) - weights(method.critic), gradient(critic, 0.5 * guessing()))


@pytest.mark.filterwarnings("ignore:The features")
@pytest.mark.parametrize("method", [ood.CORAL, ood.DANN])
def test_what_cannot_be_aligned_is_refused(method, tmp_path):
    with pytest.raises(ood.InputError, match="hidden layer"):
        step(nn.Linear(4, 2), LOSS, BATCH, method())
    data, net = ood.Spec("cmnist", digits="bundled"), ood.Spec("digit_net")
    with pytest.raises(ood.InputError, match=f"{method.__name__} compares domains"):
        ood.execute(ood.Run(data, net, [ood.Spec(method)]), tmp_path, on_step=pytest.fail)


def test_the_mean_is_validated_saved_and_left_while_training_goes_on_without_it(tmp_path):
    def flat(model):
        return torch.cat([weights(model), model[1].running_var])

    path, validated = [], []
    follow = Callback(after_step=lambda cb: path.append(flat(cb.model)))
    learner(copy.deepcopy(NET), LOSS, [(X, Y)] * 2, [follow]).fit(4, 0.5)
    look = Callback(after_validate=lambda cb: validated.append(flat(cb.model)))
    cbs = [ood.AverageWeights(3), look, SaveModelCallback(every_epoch=True)]
    learn = learner(copy.deepcopy(NET), LOSS, [BATCH] * 2, cbs, path=tmp_path)
    learn.fit(4, 0.5)
    means = [torch.stack(path[3:end]).mean(0) for end in (4, 6, 8)]
    close(torch.stack(validated), torch.stack([path[1], *means]))
    learn.validate()
    close(flat(learn.model), means[-1])
    close(flat(learn.load("model_2", with_opt=False).model), means[1])


@pytest.mark.parametrize("optimizer", [Adam, partial(OptimWrapper, opt=torch.optim.Adam)])
@pytest.mark.parametrize("method", [partial(ood.GroupDRO, 1), partial(ood.DANN, hidden=3)])
def test_a_methods_state_survives_save_load_and_lr_find(method, optimizer, tmp_path):
    def fresh():
        learn = learner(copy.deepcopy(NET), LOSS, [BATCH], [method()], path=tmp_path)
        learn.opt_func = optimizer
        return learn

    whole = fresh()
    whole.fit(5, 0.1)
    whole.save("half")
    whole.lr_find(num_it=8, show_plot=False, suggest_funcs=())
    whole.fit(5, 0.1)
    end = weights(whole.model)
    for learn in (fresh(), whole):
        learn.load("half")
        assert all(np.ndim(value) == 0 for value in learn.opt.hypers[0].values())  # for loggers
        learn.fit(5, 0.1)
        close(weights(learn.model), end, 1e-6)


def test_lr_find_leaves_no_trace_in_a_new_critic(tmp_path):
    method = ood.DANN(hidden=3)
    learn = learner(copy.deepcopy(NET), LOSS, [BATCH], [method], path=tmp_path)
    learn.lr_find(1, 100, num_it=5, stop_div=False, show_plot=False, suggest_funcs=())
    assert weights(method.critic).abs().max() < 1


def test_a_head_with_its_own_optimiser_is_left_to_it():
    class Own(ood.PenaltyCallback):
        def penalty(self):
            return self.point.sum()

    method = Own()
    method.point = nn.Parameter(torch.ones(1))
    method.optimizer = torch.optim.SGD([method.point], 0.1)
    step(NET, LOSS, BATCH, method)
    assert method.point == 1


def test_a_subclass_inherits_uses_features_and_may_still_read_them():
    class Reads(ood.CLP):
        def penalty(self):
            return self.features.square().mean()

    assert not Reads.uses_features
    expected = gradient(NET, LOSS(NET(X), Y) + NET[:3](X).square().mean())
    close(step(NET, LOSS, BATCH, Reads(1)), expected)


def test_adabn_passes_over_a_loaders_labels():
    labelled, bare = ood.adabn(NET, [[X, DOMAIN, Y]]), ood.adabn(NET, [X])
    close(labelled[1].running_var, bare[1].running_var)


@pytest.mark.parametrize(
    "body, head, shape, positions",
    [
        (nn.Conv1d(2, 3, 1), nn.Conv1d(3, 2, 1), (2, 5), 2),
        (nn.Conv2d(2, 3, 1), nn.Conv2d(3, 2, 1), (2, 5, 4), (2, 3)),
        (nn.Linear(2, 3), nn.Linear(3, 2), (5, 2), 1),
        (nn.Linear(2, 3), nn.Linear(3, 2), (5, 4, 2), (1, 2)),
    ],
)
def test_coral_averages_over_positions_and_not_over_channels(body, head, shape, positions):
    model, x = nn.Sequential(body, head, nn.Flatten()), torch.randn(12, *shape)
    term = ood.coral(body(x).mean(positions), DOMAIN)
    expected = gradient(model, LOSS(model(x), Y) + 30 * term)
    close(step(model, LOSS, (x, DOMAIN, Y), ood.CORAL(30)), expected)
