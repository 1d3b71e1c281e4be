"Simulations of how often `compare`'s intervals hold, with and without repeated units."

from types import SimpleNamespace

import numpy as np
import pytest

from corr_ood.compare.contest.aim import Aim
from corr_ood.compare.contest.groups import GroupJudge
from corr_ood.compare.contest.held_out import HeldOut
from corr_ood.compare.contest.rounds import Trial
from corr_ood.compare.contest.sites import SiteJudge
from corr_ood.compare.model.candidate import Constant
from corr_ood.compare.read.problem import Problem
from corr_ood.compare.report.sites import site_ranges
from corr_ood.compare.scores.measures import MEASURES

each_repeat = pytest.mark.parametrize("visits", [1, 8])


def hits(rng, accuracy, unit):
    "Rows that are right so often on average. A unit's rows mostly agree."
    draws = np.where(rng.random(len(unit)) < 0.85, rng.random(unit.max() + 1)[unit], np.nan)
    return np.where(np.isnan(draws), rng.random(len(unit)), draws) < accuracy


def judged(judge, right):
    problem, rows = judge.problem, np.arange(len(right))
    called = np.where(right, problem.y, 1 - problem.y)
    group = 0 * rows if problem.attribute is None else 2 * problem.y + problem.attribute
    table = HeldOut(rows, 0 * rows, problem.domain, group, problem.y, np.eye(2)[called], called)
    return judge.card(Constant(), Trial(table, table, [])), table


def ranges_of(judge, card, table):
    outcome = SimpleNamespace(problem=judge.problem, judge=judge, saved=card, held_out=table)
    return site_ranges(outcome)


def groups_of(people, visits):
    unit = np.arange(sum(people)).repeat(visits)
    group = np.repeat(range(4), people)[unit]
    names = dict(attribute=group % 2, attributes=["f", "m"])
    problem = Problem(group // 2, 0 * group, ["no", "yes"], ["all"], **names)
    return GroupJudge("", problem, Aim(MEASURES["accuracy"]), 1, unit), group


def sites_of(count, people, visits):
    unit = np.arange(count * people).repeat(visits)
    problem = Problem(unit % 2, unit // people, ["no", "yes"], list(map(str, range(count))))
    return SiteJudge("", problem, Aim(MEASURES["accuracy"], case=1), 1, unit)


@each_repeat
@pytest.mark.parametrize("truth", [[0.8] * 4, [0.75, 0.9, 0.65, 0.9]], ids=["tied", "small"])
def test_the_worst_group_has_one_interval_which_holds(visits, truth):
    rng, (judge, group), held = np.random.default_rng(0), groups_of([200, 30, 12, 30], visits), []
    for _ in range(200):
        *rows, worst = judged(judge, hits(rng, np.array(truth)[group], judge.unit))[0].rows
        own = min(rows, key=lambda row: row["accuracy"])
        assert (own["low"], own["high"]) == (worst["low"], worst["high"])
        pairs = zip([*rows, worst], [*truth, min(truth)], strict=True)
        held.append([row["low"] <= 100 * true <= row["high"] for row, true in pairs])
    assert np.mean(held, 0).min() >= 0.92 and np.mean(held) < 0.995


@each_repeat
def test_a_gain_in_a_small_worst_group_is_seldom_luck_and_a_large_one_is_found(visits):
    rng, (judge, group) = np.random.default_rng(0), groups_of([100, 100, 12, 100], visits)

    def wins(edge, trials):
        chances = [np.where(group == 2, worst, 0.97) for worst in (0.5 - edge, 0.5 + edge)]
        pairs = ([judged(judge, hits(rng, p, judge.unit))[0] for p in chances] for _ in trials)
        return np.mean([judge.gains(baseline, [rival])[0].wins for baseline, rival in pairs])

    assert wins(0, range(300)) <= 0.035 and wins(0.4, range(20)) >= 0.8  # 0.025 is allowed


@each_repeat
@pytest.mark.parametrize("spread", [0, 0.6], ids=["alike", "unlike"])
def test_the_range_holds_at_nine_new_sites_in_ten_and_when_the_old_ones_tie(visits, spread):
    rng, judge, others = np.random.default_rng(0), sites_of(3, 10, visits), sites_of(20, 10, visits)
    held, tied = [], []

    def right(judge):
        level = 1 / (1 + np.exp(-rng.normal(2.2, spread, len(judge.problem.domains))))
        return hits(rng, level[judge.problem.domain], judge.unit)

    for _ in range(100):
        card, table = judged(judge, right(judge))
        span = ranges_of(judge, card, table)["sensitivity"]
        new = 100 * right(others)[others.problem.y == 1].reshape(20, -1).mean(1)
        held.append(np.mean((span.low <= new) & (new <= span.high)))
        tied.append(np.ptp([row["sensitivity"] for row in card.rows]) <= 5)
    assert np.mean(held) >= 0.88 and np.mean(held, where=tied) >= 0.85


def test_the_range_of_specificity_rests_on_the_few_who_are_no_case():
    rows = np.arange(300)
    problem = Problem(1 * (rows % 100 >= 5), rows // 100, ["no", "yes"], list("abc"))
    judges = [SiteJudge("", problem, Aim(MEASURES["accuracy"], case), 1, rows) for case in (0, 1)]
    as_cases, as_others = (ranges_of(judge, *judged(judge, rows >= 0)) for judge in judges)
    assert as_others["specificity"] == as_cases["sensitivity"]
    assert as_others["specificity"].low <= 80  # one slip among five


@each_repeat
def test_a_gain_over_three_small_sites_is_seldom_luck(visits):
    rng, judge = np.random.default_rng(0), sites_of(3, 6, visits)
    pairs = ([judged(judge, hits(rng, 0.7, judge.unit))[0] for _ in "ab"] for _ in range(200))
    assert np.mean([judge.gains(baseline, [rival])[0].wins for baseline, rival in pairs]) <= 0.04
