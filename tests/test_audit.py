"`audit` against scikit-learn and SciPy, on tables as users have them."

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics

from corr_ood.compare.audit import audit
from corr_ood.errors import InputError


def patients(n=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"ward": rng.choice([7, 12], n), "ill": rng.choice(["no", "yes"], n)})
    sign = np.where(table.ill == "yes", 1, -1)
    risk, old = expit(rng.normal(sign * table.ward / 8)), expit(rng.normal(sign / 4))
    called = np.where(risk > 0.4, "yes", "no")
    return table.assign(prediction=called, p_no=1 - risk, p_yes=risk, old=old)


PEERS = {
    None: lambda t: 100 * metrics.accuracy_score(t.ill, t.prediction),
    "balanced-accuracy": lambda t: 100 * metrics.balanced_accuracy_score(t.ill, t.prediction),
    "sensitivity": lambda t: 100 * metrics.recall_score(t.ill, t.prediction, pos_label="yes"),
    "specificity": lambda t: 100 * metrics.recall_score(t.ill, t.prediction, pos_label="no"),
    "precision": lambda t: 100 * metrics.precision_score(t.ill, t.prediction, pos_label="yes"),
    "npv": lambda t: 100 * metrics.precision_score(t.ill, t.prediction, pos_label="no"),
    "auc": lambda t: metrics.roc_auc_score(t.ill, t.p_yes),
    "brier": lambda t: metrics.brier_score_loss(t.ill == "yes", t.p_yes),
    "log-loss": lambda t: metrics.log_loss(t.ill, t.p_yes),
}


@pytest.mark.parametrize("metric", PEERS)
def test_scores_match_scikit_learn_and_the_worst_comes_first(metric):
    table = patients()
    found = audit(table, "ill", by="ward", metric=metric)
    assert list(found) == ["ward", "n", "score", "low", "high"] and list(found.ward) == [7, 12]
    for row in found.itertuples():
        rows = table[table.ward == row.ward]
        assert (row.n, row.score) == (len(rows), pytest.approx(PEERS[metric](rows)))
        assert row.low < row.score <= row.high


def test_a_sensitivity_is_as_sure_as_its_cases_are_many():
    table = pd.DataFrame({"ill": [1] * 4 + [0] * 500, "prediction": [1] * 3 + [0] * 501})
    (row,) = audit(table, "ill", metric="sensitivity").itertuples()
    wilson = binomtest(3, 4).proportion_ci(method="wilson")
    assert [row.low / 100, row.high / 100] == pytest.approx(list(wilson))
    assert audit(table, "ill", metric="sensitivity", positive=0).score[0] == 100
    assert audit(table, "ill", metric="balanced-accuracy").low[0] < 72


@pytest.mark.parametrize("metric", ["accuracy", lambda y, p: 100 * (y == p).mean()])
@pytest.mark.parametrize("called", ["cat", "dog"])
def test_three_rows_look_unsure(metric, called):
    table = pd.DataFrame({"set": ["few"] * 3 + ["many"] * 20, "y": ["cat"] * 13 + ["dog"] * 10})
    table["prediction"] = table.y.mask(table["set"] == "few", called)
    few = audit(table, "y", by="set", against="y", metric=metric).set_index("set").loc["few"]
    assert few.score == 100 * (called == "cat")
    assert few.high - few.low >= 50 and few.gain_high - few.gain_low >= 50


@pytest.mark.parametrize("true", [[0, 1], [False, True], ["0", "1"], [0.0, 1.0]], ids=str)
@pytest.mark.parametrize("said", [[0, 1], ["False", "TRUE"], ["0.0", " 1"]], ids=str)
def test_labels_match_however_they_are_typed(true, said):
    table = pd.DataFrame({"y": true * 2, "prediction": [*said, said[0], said[0]]})
    assert audit(table, "y").score[0] == 75


def test_a_function_gets_the_values_that_the_table_has():
    table = patients().assign(flag=lambda t: t.ill == "yes", number=lambda t: 1 * t.flag)
    table["called"] = (1 * (table.p_yes > 0.5)).astype(str)
    for target in ("flag", "number"):
        found = audit(table[:30], target, "called", metric=lambda y, p: np.sum(y & p))
        assert found.score[0] == (table.flag & (table.p_yes > 0.5))[:30].sum()
    found = audit(table, "ill", "p_yes", metric=lambda y, p: p[y == "yes"].mean())
    assert found.score[0] == pytest.approx(table.p_yes[table.flag].mean())


@pytest.mark.parametrize("metric", [None, lambda y, p: np.sqrt(np.mean((y - p) ** 2))])
def test_an_error_is_worst_when_large_and_a_gain_when_smaller(metric):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"noise": [1, 3] * 100, "y": rng.normal(size=200)})
    miss = rng.normal(0, table.noise)
    table = table.assign(prediction=table.y + miss, old=table.y + 1.1 * miss)
    found = audit(table, "y", by=["noise"], against="old", metric=metric)
    assert list(found.noise) == [3, 1] and (found.gain_low > 0).all()
    assert found.score[0] == pytest.approx(np.sqrt(np.mean(miss[1::2] ** 2)))
    assert list(found.gain) == pytest.approx(list(0.1 * found.score))


def test_probabilities_of_a_class_that_no_row_has_still_count():
    rng = np.random.default_rng(0)
    chances, y = softmax(rng.normal(size=(40, 3)), 1), rng.choice(["a", "b"], 40)
    table = pd.DataFrame(chances, columns=["p_a", "p_b", "p_c"]).assign(y=y, prediction="a")
    table = table.rename(columns={"p_a": "P_A", "p_b": "p b"})
    expected = ((chances - (y[:, None] == list("abc"))) ** 2).sum(1).mean()
    assert audit(table, "y", metric="brier").score[0] == pytest.approx(expected)


def test_any_scores_serve_auc_and_a_group_of_one_class_has_none():
    table = patients().assign(logit=lambda t: np.log(t.p_yes / t.p_no), p_value=0.5)
    found = audit(table, "ill", "logit", against="old", metric="auc")
    ours, theirs = (metrics.roc_auc_score(table.ill, table[c]) for c in ("logit", "old"))
    assert found.gain[0] == pytest.approx(ours - theirs)
    table["points"] = (5 * table.p_yes).round().astype(int)
    found = audit(table[:60], "ill", "points", metric="auc")
    assert found.score[0] == pytest.approx(metrics.roc_auc_score(table.ill[:60], table.points[:60]))
    for metric in ("auc", "balanced-accuracy"):
        assert audit(table, "ill", by="ill", metric=metric).score.isna().all()


def test_gaps_form_a_group_and_unscorable_rows_are_named():
    table = pd.DataFrame({"sex": ["f", None, "f", None], "y": list("abab"), "prediction": "a"})
    table.loc[0, "prediction"] = None
    with pytest.warns(UserWarning, match="1 row.* left out"):
        found = audit(table, "y", by="sex")
    assert found.fillna("gap")[["sex", "n", "score"]].values.tolist() == [
        ["gap", 2, 0],
        ["f", 1, 100],
    ]


@pytest.mark.parametrize(
    "options, cause",
    [
        (dict(by="wart"), "no column 'wart'"),
        (dict(by="n"), "Rename"),
        (dict(prediction="coded"), "in the same way"),
        (dict(against="prediction", metric="auc", prediction="label"), "needs probabilities"),
        (dict(prediction="percent"), "Divide percentages"),
        (dict(metric="rmse"), "holds numbers"),
        (dict(metric="f1"), "metric must be"),
        (dict(metric=lambda y, p: y == p), "one number"),
        (dict(metric="sensitivity", positive="ill"), "no and yes"),
        (dict(unit="wart"), "no column 'wart'"),
        (dict(unit="ill"), "also the target"),
        (dict(unit=True), "name of a column"),
        (dict(prediction="label", metric=metrics.roc_auc_score), "needs probabilities"),
        (dict(prediction="blank"), "No row has both"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    table = patients(30).assign(n=1, blank=np.nan, label=lambda t: t.prediction)
    table = table.assign(coded=1 * (table.ill == "yes"), percent=100 * table.p_yes)
    with pytest.raises(InputError, match=cause):
        audit(table, "ill", **options)


@pytest.fixture
def point_only(monkeypatch):
    "scikit-learn takes seconds over a thousand resamples."
    monkeypatch.setattr("corr_ood.compare.scores.judges.resampled_interval", lambda *_: (0, 1))


CODINGS = [("normal", "abnormal"), ("no", "yes"), (1, 0), (1, 2), (2, 1), (-1, 1), (False, True)]


@pytest.mark.parametrize("well, ill", CODINGS, ids=str)
def test_a_function_honours_positive_and_gets_what_it_needs(well, ill, point_only):
    plain = patients(60)
    y, called, risk = plain.ill == "yes", plain.prediction == "yes", plain.p_yes
    table = pd.DataFrame({"y": np.where(y, ill, well), "prediction": np.where(called, ill, well)})
    table = table.assign(**{f"p_{well}": 1 - risk, f"p_{ill}": risk, "risk": risk})
    for function, column, given in [
        (metrics.average_precision_score, "prediction", risk),
        (lambda y, p: metrics.roc_auc_score(y, p), f"p_{well}", risk),
        (metrics.log_loss, "risk", risk),
        (metrics.f1_score, "prediction", called),
        (metrics.recall_score, "risk", risk > 0.5),
        (lambda y, p: (y == p).mean(), "risk", risk > 0.5),
    ]:
        found = audit(table, "y", column, metric=function, positive=ill)
        assert found.score[0] == pytest.approx(function(y, given))


def test_a_function_that_names_the_classes_keeps_them(point_only):
    table = patients(60)
    found = audit(table, "ill", metric=lambda y, p: np.mean(p[y == "yes"] == "yes"), positive="yes")
    assert 100 * found.score[0] == pytest.approx(PEERS["sensitivity"](table))
    found = audit(table, "ill", metric=lambda y, p: metrics.roc_auc_score(y == "yes", p))
    assert found.score[0] == pytest.approx(PEERS["auc"](table))


def test_a_function_gets_a_column_for_each_of_several_classes(point_only):
    rng = np.random.default_rng(0)
    chances, y = softmax(rng.normal(size=(40, 3)), 1), rng.choice([2, 10, 30], 40)
    table = pd.DataFrame(chances, columns=["p_2", "p_10", "p_30"]).assign(y=y, prediction=2)
    found = audit(table, "y", metric=metrics.log_loss)
    assert found.score[0] == pytest.approx(metrics.log_loss(y, chances))


@pytest.mark.parametrize("metric", ["sensitivity", "precision", "npv", metrics.f1_score])
def test_the_case_is_never_guessed(metric):
    table = patients(60).replace({"yes": "died", "no": "discharged"})[["ill", "prediction", "old"]]
    with pytest.raises(InputError, match="positive"):
        audit(table, "ill", metric=metric)
    with pytest.raises(InputError, match="positive"):
        audit(table, "ill", "old")
    assert audit(table, "ill").score[0] == pytest.approx(PEERS[None](table))


@pytest.mark.filterwarnings("ignore:.*the larger code")
@pytest.mark.parametrize("well, ill", [(0, 1), (1, 2), (-1, 1)])
@pytest.mark.parametrize("name", ["risk", "prob_{well}", "P({ill})", "xgb_proba_{well}", "{well}"])
def test_probabilities_are_read_as_their_own_classes(well, ill, name):
    plain, column = patients(60), name.format(well=well, ill=ill)
    table = pd.DataFrame({"y": np.where(plain.ill == "yes", ill, well)})
    table[column] = plain.p_no if "well" in name else plain.p_yes
    right = (plain.p_yes > 0.5) == (plain.ill == "yes")
    assert audit(table, "y", column).score[0] == pytest.approx(100 * right.mean())


def test_unsure_clears_nobody():
    said = ["no"] * 2 + ["unsure"] * 3 + ["yes"] + ["no", "unsure", "yes", "yes"]
    table = pd.DataFrame({"ill": ["no"] * 6 + ["yes"] * 4, "prediction": said})
    by_hand = {"specificity": 2 / 6, "sensitivity": 2 / 4, "npv": 2 / 3, "precision": 2 / 3}
    with pytest.warns(UserWarning, match="count as wrong"):
        for metric, share in by_hand.items():
            assert audit(table, "ill", metric=metric).score[0] == pytest.approx(100 * share)
        assert audit(table[:5], "ill", metric="specificity").score[0] == pytest.approx(40)


@pytest.mark.parametrize("well, ill", CODINGS, ids=str)
@pytest.mark.parametrize("all_ill", [False, True])
def test_a_batch_of_one_class_has_the_scores_that_it_can_have(well, ill, all_ill, point_only):
    risk = np.linspace(0.05, 0.65, 4)
    table = pd.DataFrame({"y": ill if all_ill else well, "risk": risk})
    table["prediction"] = np.where(risk > 0.5, ill, well)
    brier = audit(table[["y", "risk"]], "y", "risk", metric="brier", positive=ill).score[0]
    assert brier == pytest.approx(np.mean((risk - all_ill) ** 2))
    for column in ("risk", "prediction"):
        found = [
            audit(table, "y", column, metric=metric, positive=ill).score[0]
            for metric in ("sensitivity", "specificity")
        ]
        assert found == pytest.approx([25, np.nan] if all_ill else [np.nan, 75], nan_ok=True)


@pytest.mark.parametrize("metric", ["accuracy", "auc"])
def test_copying_each_row_tenfold_narrows_no_interval(metric):
    once = patients(60).rename_axis("patient_id").reset_index()
    tenfold = once.loc[once.index.repeat(10)]

    def width(table, **options):
        found = audit(table, "ill", metric=metric, **options)
        return found.high[0] - found.low[0]

    with pytest.warns(UserWarning, match="'patient_id' is taken for the unit"):
        assert width(tenfold) == pytest.approx(width(once), rel=0.15)
    renamed = tenfold.rename(columns={"patient_id": "bed"})
    assert width(renamed, unit="bed") == pytest.approx(width(once), rel=0.15)
    assert width(tenfold, unit=False) < 0.5 * width(once)
