"`LogitAdjust` against the same step in plain torch, for each kind of classifier and loader."

import copy
from itertools import permutations

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from fastai.callback.data import WeightedDL
from fastai.data.core import DataLoaders, Datasets
from fastai.losses import BCEWithLogitsLossFlat, CrossEntropyLossFlat, FocalLossFlat
from fastai.tabular.all import TabularDataLoaders, tabular_learner
from learners import close, gradient, learner, step, weights
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

from corr_ood import all as ood
from corr_ood.callback.adjust import LogitAdjust

torch.manual_seed(0)
X, DOMAIN = torch.rand(12, 4), torch.tensor([7] * 8 + [-2] * 4)
Y = torch.tensor([0, 0, 0, 0, 0, 1, 1, 2, 1, 1, 1, 0])
COUNTS = [[1, 3, 0], [5, 2, 1]]
PRIOR = torch.tensor([[6 / 11, 3 / 11, 2 / 11]] * 8 + [[2 / 7, 4 / 7, 1 / 7]] * 4).log()
NET, BATCH = nn.Linear(4, 3), (X, DOMAIN, Y)


def pair(z, y):
    return F.cross_entropy(z[0], y)


class Paired(nn.Linear):
    def forward(self, x):
        return super().forward(x), x


@pytest.mark.parametrize(
    "after, loss, y",
    [
        (nn.Identity(), nn.CrossEntropyLoss(), Y),
        (nn.Identity(), CrossEntropyLossFlat(), Y[:, None]),
        (nn.Identity(), lambda z, y: F.cross_entropy(z, y), Y),
        (nn.Identity(), nn.CrossEntropyLoss(), F.one_hot(Y).float()),
        (nn.LogSoftmax(1), nn.NLLLoss(), Y),
    ],
)
def test_one_class_of_several(after, loss, y):
    expected = gradient(NET, F.cross_entropy(NET(X) + PRIOR, Y))
    close(step(nn.Sequential(NET, after), loss, (X, DOMAIN, y), LogitAdjust()), expected)


def test_the_first_of_several_outputs_is_adjusted():
    model = Paired(4, 3)
    expected = gradient(model, F.cross_entropy(model(X)[0] + PRIOR, Y))
    close(step(model, pair, BATCH, LogitAdjust()), expected)


@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize(
    "after, loss", [(nn.Identity(), BCEWithLogitsLossFlat()), (nn.Sigmoid(), nn.BCELoss())]
)
def test_yes_or_no_for_each_logit(after, loss, labels):
    model, y = nn.Linear(4, labels), F.one_hot(Y).float()[:, :labels]
    odds = torch.tensor([[6 / 4, 3 / 7, 2 / 8]] * 8 + [[2 / 4, 4 / 2, 1 / 5]] * 4)[:, :labels]
    expected = gradient(model, F.binary_cross_entropy_with_logits(model(X) + odds.log(), y))
    close(step(nn.Sequential(model, after), loss, (X, DOMAIN, y), LogitAdjust()), expected)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_it_composes_with_a_risk_objective_and_an_attack(order):
    def loss(z, y):
        return F.cross_entropy(z + PRIOR, y)

    x = ood.pgd_attack(NET, X, Y, 0.1, 2, random_start=False, loss_func=loss)
    losses = F.cross_entropy(NET(x) + PRIOR, Y, reduction="none")
    risks = torch.stack([losses[:8].mean(), losses[8:].mean()])
    cbs = [LogitAdjust(), ood.RVP(3, rescale=True), ood.PGD(0.1, 2, random_start=False)]
    got = step(NET, F.cross_entropy, BATCH, *(cbs[i] for i in order))
    close(got, gradient(NET, risks.mean() / 3 + risks.std(correction=0)))


def test_validation_sees_the_models_own_logits():
    learn = learner(copy.deepcopy(NET), F.cross_entropy, [BATCH], LogitAdjust())
    learn.fit(1)
    assert learn.recorder.values[0][1] == pytest.approx(F.cross_entropy(learn.model(X), Y).item())


def fastai_rows(**options):
    rows = Datasets(list(range(12)), [[lambda i: X[i]], [lambda i: Y[i]]], splits=[range(12), [0]])
    return ood.with_domains(rows.dataloaders(bs=5, num_workers=0, **options), lambda i: DOMAIN[i])


def torch_rows(**options):
    loader = DataLoader(TensorDataset(*BATCH), **options)
    return DataLoaders(loader, loader)


def our_rows():
    splits = {str(d): {"train": ood.Split(X[DOMAIN == d], Y[DOMAIN == d])} for d in (-2, 7)}
    return ood.domain_loaders(ood.Domains(splits), 5)


@pytest.mark.parametrize(
    "make",
    [
        fastai_rows,
        our_rows,
        lambda: torch_rows(batch_size=5, shuffle=True, drop_last=True),
        lambda: torch_rows(batch_sampler=ood.DomainBatchSampler(DOMAIN, 5)),
    ],
)
def test_each_row_counts_once_and_the_batches_stay_the_same(make):
    def fitted(method):
        torch.manual_seed(0)
        learn = learner(copy.deepcopy(NET), F.cross_entropy, [], method)
        learn.dls = make()
        learn.fit(1)
        return torch.get_rng_state()

    method = LogitAdjust()
    assert torch.equal(fitted(method), fitted(ood.ERM()))
    assert method.counts[:2, 0].tolist() == COUNTS


def own_order():
    rows = list(zip(X, DOMAIN, Y, strict=True))
    dls = DataLoaders.from_dsets(rows, rows, bs=2, num_workers=0)
    dls.train.get_idxs = lambda: [0, 0, 0, 5, 8, 11]
    return dls


OFTEN = 1.0 + 4 * (Y == 1)
WEIGHED = [[1 * 4 / 16, 15 * 4 / 16, 0], [5 * 8 / 16, 10 * 8 / 16, 1 * 8 / 16]]


@pytest.mark.parametrize(
    "make, counts",
    [
        (lambda: torch_rows(sampler=SubsetRandomSampler([0, 5, 8])), [[0, 1, 0], [1, 1, 0]]),
        (lambda: torch_rows(batch_sampler=[[0, 5], [8, 9]]), [[0, 2, 0], [1, 1, 0]]),
        (lambda: torch_rows(batch_size=99, sampler=WeightedRandomSampler(OFTEN, 999)), WEIGHED),
        (lambda: fastai_rows(dl_type=WeightedDL, dl_kwargs=[{"wgts": OFTEN}, {}]), WEIGHED),
        (own_order, [[1, 1, 0], [1.5, 0.5, 0]]),
    ],
)
def test_rows_count_as_often_as_they_are_drawn(make, counts):
    torch.manual_seed(0)
    learn = learner(copy.deepcopy(NET), F.cross_entropy, [], method := LogitAdjust())
    learn.dls = make()
    learn.fit(1)
    assert torch.allclose(method.counts[:2, 0], torch.tensor(counts).float(), atol=0.15)


def own_focal(z, y):
    return ((0.2 + 0.6 * y) * F.binary_cross_entropy_with_logits(z, y, reduction="none") ** 2).sum()


@pytest.mark.parametrize(
    "outputs, loss",
    [
        (2, nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))),
        (2, nn.CrossEntropyLoss(label_smoothing=0.2)),
        (2, FocalLossFlat()),
        (2, FocalLossFlat(weight=torch.tensor([1.0, 3.0]))),
        (1, BCEWithLogitsLossFlat(pos_weight=torch.tensor(9.0))),
        (1, own_focal),
    ],
)
def test_under_any_loss_a_model_that_sees_only_the_domain_has_nothing_to_learn(outputs, loss):
    domain, place = torch.arange(8000) // 4000, torch.arange(8000) % 4000
    y = (place < torch.tensor([200, 1200])[domain]).long()
    y = y if outputs == 2 else y.float()[:, None]
    model, x = nn.Linear(2, outputs, bias=False), F.one_hot(domain).float()
    nn.init.zeros_(model.weight)
    plain = step(model, loss, (x, y)).norm()
    assert step(model, loss, (x, domain, y), LogitAdjust()).norm() < plain / 100


def test_a_loss_with_no_best_answer_is_refused():
    with pytest.raises(ood.InputError, match="without end"):
        step(NET, lambda z, y: F.nll_loss(z, y), BATCH, LogitAdjust())


def test_a_tabular_learner_is_counted_and_a_later_fit_counts_afresh():
    table = pd.DataFrame({"x": X[:, 0], "site": DOMAIN, "y": Y.numpy().astype(str)})

    def loaders(table):
        options = dict(cont_names=["x"], y_names="y", valid_idx=[12], bs=5)
        return ood.with_domains(TabularDataLoaders.from_df(table, **options), "site")

    table, method = pd.concat([table, table[:1]], ignore_index=True), LogitAdjust()
    learn = tabular_learner(loaders(table), layers=[], cbs=method)
    learn.fit(1)
    assert method.counts[:2, 0].tolist() == COUNTS
    learn.dls = loaders(table.assign(site=-table.site))
    learn.fit(1)
    assert method.counts[:2, 0].tolist() == COUNTS[::-1]


def test_an_ignored_label_is_not_counted():
    method = LogitAdjust()
    step(NET, nn.CrossEntropyLoss(ignore_index=2), BATCH, method)
    assert method.counts[:2, 0].tolist() == [[1, 3, 0], [5, 2, 0]]


@pytest.mark.parametrize(
    "model, loss, batch, message",
    [
        (NET, F.cross_entropy, (X, Y), "each example's domain"),
        (nn.Linear(4, 1), nn.MSELoss(), (X, DOMAIN, X[:, :1]), "needs a classifier"),
        (nn.Linear(4, 1), ood.squared_error(), (X, DOMAIN, X[:, :1]), "needs a classifier"),
        (nn.Conv1d(1, 3, 1), F.cross_entropy, (X[:, None], DOMAIN, X.long()), "needs a classifier"),
    ],
)
def test_what_it_cannot_adjust_is_refused(model, loss, batch, message):
    with pytest.raises(ood.InputError, match=message):
        step(model, loss, batch, LogitAdjust())


@pytest.mark.parametrize(
    "domain, y, message",
    [(Y, Y, "holds one class"), (torch.arange(12) // 6, torch.arange(12) % 3, "changes nothing")],
)
def test_domains_that_it_cannot_use_are_reported(domain, y, message):
    with pytest.warns(UserWarning, match=message):
        step(NET, F.cross_entropy, (X, domain, y), LogitAdjust())


def backgrounds():
    splits = {str(d): {"train": ood.Split(X[DOMAIN == d], Y[DOMAIN == d])} for d in (-2, 7)}
    return ood.Domains(splits)


def test_a_run_is_adjusted_and_resumes(tmp_path):
    def interrupt(step):
        if step == 3:
            raise KeyboardInterrupt

    def trained(folder, *methods):
        run = ood.Run(ood.Spec(backgrounds), ood.Spec("mlp", hidden=[]), methods, 6, 4)
        if folder == "cut":
            with pytest.raises(KeyboardInterrupt):
                ood.execute(run, tmp_path / folder, checkpoint_seconds=0, on_step=interrupt)
        ood.execute(run, tmp_path / folder)
        return weights(ood.load_model(tmp_path / folder / run.id))

    methods = ood.Spec("RVP", lam=1), ood.Spec(LogitAdjust)
    whole = trained("whole", *methods)
    assert torch.equal(trained("cut", *methods), whole)
    assert not torch.equal(trained("plain", methods[0]), whole)
