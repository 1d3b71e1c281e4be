"""A learner and a checkpoint that the first release wrote still load, and train as they did.

Running this file with that release installed writes `pickles/`.
"""

import pickle
import shutil
from pathlib import Path

import fastai.callback.progress  # noqa: F401 (adds Learner.no_bar)
import pytest
import torch
from fastai.learner import Learner, load_learner
from torch import nn

from corr_ood import all as ood

FOLDER = Path(__file__).with_name("pickles")
X = torch.linspace(0, 1, 48).view(12, 4).roll(5)
Y = torch.arange(12) % 2
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


def sites():
    parts = {"a": ood.Split(X[:8], Y[:8]), "b": ood.Split(X[8:], Y[8:])}
    return ood.Domains({name: {"train": part, "valid": part} for name, part in parts.items()})


class Drifting(ood.PenaltyCallback):
    mean = 0.0

    def penalty(self):
        self.mean = 0.5 * self.mean + self.pred.detach().mean()
        return (self.pred - self.mean).square().mean()


class Widest(ood.RiskCallback):
    def aggregate(self, risks):
        return risks.mean() + self.weight * risks.max()


class Dimmed(ood.PerturbCallback):
    def perturb(self, x):
        return x * self.weight


def own_run():
    methods = [
        ood.Spec("test_old_pickles:Drifting", weight=ood.Warmup(2, 5, initial=1)),
        ood.Spec("test_old_pickles:Widest"),
        ood.Spec("test_old_pickles:Dimmed", weight=0.9),
    ]
    return ood.Run(ood.Spec("test_old_pickles:sites"), ood.Spec("mlp", hidden=[3]), methods, 8, 2)


def fit_once_more(learn):
    learn.dls = ood.domain_loaders(sites(), 2, device="cpu")
    torch.manual_seed(1)
    with learn.no_bar(), learn.no_logging():
        learn.fit(1, 0.1, reset_opt=True)
    return learn.model.state_dict()


def interrupt(*_):
    raise KeyboardInterrupt


def write_with_the_release():
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    dls, expected = ood.domain_loaders(sites(), 2, device="cpu"), {}
    cbs = [ood.CorrelationPenalty(), ood.GroupDRO(1), ood.PGD(0.1, 1), ood.ALP(steps=1), ood.IRM()]
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))
    options = dict(cbs=[*cbs, Drifting()], metrics=ood.domain_metrics(dls), path=FOLDER)
    learn = Learner(dls, model, nn.CrossEntropyLoss(), **options)
    fit_once_more(learn)
    learn.export("finished.pkl", pickle)
    expected["finished"] = fit_once_more(load_learner(FOLDER / "finished.pkl"))

    run = own_run()
    ood.execute(run, FOLDER / "whole", "cpu")
    expected["run"] = ood.load_model(FOLDER / "whole" / run.id).state_dict()
    with pytest.raises(KeyboardInterrupt):
        ood.execute(run, FOLDER / "cut", "cpu", 0, lambda step: step == 4 and interrupt())
    (FOLDER / "cut" / run.id / "checkpoint.pt").rename(FOLDER / "checkpoint.pt")
    for name in ("whole", "cut"):
        shutil.rmtree(FOLDER / name)
    torch.save(expected, FOLDER / "expected.pt")


@pytest.fixture(scope="module")
def expected():
    return torch.load(FOLDER / "expected.pt", weights_only=True)


def test_an_exported_learner_predicts_and_trains_on(expected):
    learn = load_learner(FOLDER / "finished.pkl")
    torch.testing.assert_close(learn.predict(X[0])[2], learn.model(X[0]).detach())
    torch.testing.assert_close(fit_once_more(learn), expected["finished"], atol=1e-4, rtol=0)


def test_a_run_with_subclasses_of_the_three_bases_resumes(expected, tmp_path):
    run, steps = own_run(), []
    (tmp_path / run.id).mkdir()
    shutil.copy(FOLDER / "checkpoint.pt", tmp_path / run.id)
    ood.execute(run, tmp_path, "cpu", on_step=steps.append)
    assert steps[0] == 4
    torch.testing.assert_close(ood.load_model(tmp_path / run.id).state_dict(), expected["run"])


if __name__ == "__main__":
    import test_old_pickles  # so that the pickles name this module, and not __main__

    test_old_pickles.write_with_the_release()
