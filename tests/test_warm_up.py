"A checkpoint from before a method acts is never that method's."

from dataclasses import replace

import pytest
from fastai.callback.training import GradientAccumulation

from corr_ood import all as ood
from corr_ood.all import Spec

DATA, NET = Spec("shortcut_domains", n=1000, valid=1000), Spec("mlp", hidden=[])
BASE = ood.Run(DATA, NET, (), 60, None, Spec("adam", lr=0.1), eval_every=10, keep="validation")


def late():
    return lambda step: 30 * (step >= 30)


@pytest.mark.parametrize(
    "methods",
    [
        [Spec("RVP", lam=ood.Warmup(30, 30))],
        [Spec("RVP", lam=Spec(late))],
        [Spec("RVP", lam=ood.Warmup(30, 15)), Spec(GradientAccumulation, n_acc=4000)],
    ],
)
def test_no_rule_takes_it_and_no_run_keeps_it(methods, tmp_path):
    run = replace(BASE, methods=methods)
    results = [ood.execute(run, tmp_path)]
    chosen = {rule: choice for rule in ood.RULES for choice in ood.select(results, rule)}
    assert chosen.pop("domainbed").step <= 30 < min(choice.step for choice in chosen.values())
    score = ood.evaluate(ood.load_model(tmp_path / run.id), DATA.build()["new"]["test"])
    assert 100 * score["accuracy"] == pytest.approx(chosen["validation"].accuracy)


def test_a_run_that_never_leaves_it_has_no_row(tmp_path):
    run = replace(BASE, methods=[Spec("AverageWeights", start=60)])
    with pytest.warns(UserWarning, match="ended within its warm-up"):
        summary = ood.report([ood.execute(run, tmp_path)])
    assert not summary.rows and "ended within their warm-up" in summary.notes[-1]


def grouped():
    "The one group rewards the opposite of what the training domain's own validation rows do."
    site = DATA.build()["site 1"]
    contrary = ood.Split(site["valid"].x, 1 - site["valid"].y)
    sources = {"test domains": "groups of the training data"}
    return ood.Domains({"all": site, "group": {"valid": contrary}}, sources=sources)


def test_the_kept_weights_are_the_rules_choice_where_it_reads_groups(tmp_path):
    result = ood.execute(run := replace(BASE, data=Spec(grouped), eval_every=2), tmp_path)
    accuracies = result.scores["group"]["valid"]["accuracy"]
    kept = ood.evaluate(ood.load_model(tmp_path / run.id), grouped()["group"]["valid"])
    assert min(accuracies) < max(accuracies) == pytest.approx(kept["accuracy"])
    assert ood.select([result])[0].accuracy == pytest.approx(100 * kept["accuracy"])
