"What the summary, the verdict and the page say follows from the scores."

import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from clinics import QUICK, TOKEN, clinics, lines
from scipy.stats import binomtest

import corr_ood
from corr_ood.all import compare
from corr_ood.compare.report.flags import OPTIONS


def section(folder, title):
    page = BeautifulSoup((folder / "report.html").read_text("utf-8"), "html.parser")
    heading = page.find("h2", string=re.compile(title))
    parts = []
    for part in heading.find_next_siblings():
        if part.name == "h2":
            break
        parts.append(part.get_text(" "))
    return " ".join(" ".join(parts).split())


def test_a_rare_outcome_leads_with_the_cases_found(tmp_path):
    table = clinics([0.5] * 3, n=400, rate=0.05).replace({"ill": {0: "no flu", 1: "flu"}})
    table["ward"] = np.random.default_rng(0).normal(size=1200)
    options = dict(model="linear", methods=["erm"], steps=60, positive="flu", **QUICK)
    outcome = compare(table, tmp_path, "ill", "site", **options)
    found = f"find about {outcome.ranges['sensitivity'].mean:.0f}% of the cases"
    commonest = f"always answering 'no flu' averages {(table.ill == 'no flu').mean():.0%}"
    assert found in outcome.summary[1] and commonest in outcome.summary[1]
    assert "ill is 'flu'" in section(tmp_path, "How will it do")
    cleared, held = outcome.ranges["specificity"], pd.read_csv(tmp_path / "held_out.csv")
    assert f"range {cleared.low:.0f}% to {cleared.high:.0f}%" in outcome.summary[2]
    assert f"where {(held.target == 'flu').mean():.0%} of all rows" in outcome.summary[2]
    assert "Stay with" not in outcome.verdict and "No robust objective was" in outcome.verdict
    assert re.search(r"lab \+\d+%.* lab, ward$", section(tmp_path, "rely on"))
    assert f"corr_ood {corr_ood.__version__}" in section(tmp_path, "The data")


def test_risks_that_are_right_only_when_pooled_are_not_called_risks(tmp_path):
    table = clinics([0.5] * 3, n=200, rate=[0.1, 0.5, 0.9])
    outcome = compare(table, tmp_path, "ill", "site", model="linear", **TOKEN | {"steps": 30})
    assert "cannot be used as risks at a new site" in " ".join(outcome.summary)
    assert section(tmp_path, "as risks").startswith("Not at a new site: in 2 of 3 sites")


def test_equal_weights_that_lose_to_erm_are_not_saved(tmp_path):
    "The attribute's rare value reverses the outcome's only signal, so no weighting can serve it."
    rng = np.random.default_rng(0)
    ill, rare = np.arange(400) % 2, np.arange(400) % 20 < 2
    x = np.where(rare, rng.normal(30 * (0.5 - ill), 100), rng.normal(4 * ill - 2))
    table = pd.DataFrame({"ill": ill, "rare": rare, "x": x})
    outcome = compare(table, tmp_path, "ill", attribute="rare", model="linear", **TOKEN)
    worst = {name: lines(outcome, name)[-1]["accuracy"] for name in ("erm", outcome.saved)}
    assert worst[outcome.saved] >= worst["erm"]
    assert ("did not help" in outcome.verdict) == (outcome.saved == "erm")


def test_an_empty_group_is_no_reason_to_refuse_and_a_tiny_one_is_named(tmp_path):
    table = clinics([1.0], n=80)
    table.loc[table.ill.idxmax(), "ward"] = 0
    outcome = compare(table, tmp_path, "ill", attribute="ward", model="linear", **TOKEN)
    assert [row["n"] for row in lines(outcome, "logit-adjust")][1] == 1
    assert "cannot tell how it does in ill=1, ward=0" in " ".join(outcome.summary)


def test_names_cannot_act_on_the_text_around_them(tmp_path):
    table = clinics([0.5] * 2, n=30).rename(columns={"ill": "ill\u202e\x1b[2J"})
    outcome = compare(table, tmp_path, "ill\u202e\x1b[2J", "site", model="linear", **TOKEN)
    shown = repr(outcome) + (tmp_path / "report.html").read_text("utf-8")
    assert "predicts ill" in shown and not set(shown) & {"\u202e", "\x1b"}


def wilson(hits):
    ends = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{ends.low:.0%} to {ends.high:.0%}"


def test_one_source_gets_counts_intervals_and_flags_and_a_few_copies_stand_lower(tmp_path):
    table = clinics([0.5], n=400).drop(columns="site").assign(age=np.arange(400) % 61 / 7)
    compare(pd.concat([table, table[:4]]), tmp_path, "ill", model="linear", **TOKEN | {"steps": 30})
    box = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser").div
    held = pd.read_csv(tmp_path / "held_out.csv")
    right = held.prediction == held.target
    assert f"tested on {len(held)} rows" in box.text and f"interval is {wilson(right)}" in box.text
    assert f"(specificity; 95% interval {wilson(right[held.target == 0])})" in box.text
    assert f"Of its alarms, {right[held.prediction == 1].mean():.0%} were true" in box.text
    assert [code.text for code in box("code")] == ["--domain", "--attribute"]
    assert "same as another" in section(tmp_path, "The data") and "same as" not in box.text


def test_advice_is_given_in_flags_that_exist(cli, tmp_path):
    _, usage, _ = cli("compare", "--help")
    assert all(f"--{option.replace('_', '-')} " in usage for option in OPTIONS)
    clinics([0.5], n=20).to_csv(tmp_path / "table.csv", index=False)
    assert "Set --target to" in cli("check", tmp_path / "table.csv")[2]


BROKEN_WORDS = """(cells) => cells.flatMap((cell) => [...cell.childNodes].flatMap((node) =>
  [...node.textContent.matchAll(/[a-z]+/g)].filter((word) => {
    const range = document.createRange();
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map((word) => word[0])))"""


@pytest.mark.site
def test_groups_fit_a_phone_and_their_price_is_given(tab, tmp_path):
    table = clinics([0.9], n=400).drop(columns="site")
    table["background"] = np.where(table.pop("ward"), "waterside", "woodland")
    table["species"] = np.where(table.pop("ill"), "waterbird", "landbird")
    options = dict(attribute="background", model="linear", **TOKEN | {"steps": 30})
    outcome = compare(table, tmp_path, "species", **options)
    held = pd.read_csv(tmp_path / "held_out.csv")
    right = held.prediction == held.target
    assert f"right {right.mean():.0%} of the time (95% interval {wilson(right)})" in repr(outcome)
    with tab[0].context.browser.new_page(viewport={"width": 360, "height": 700}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        groups = page.locator(".wide").first
        assert groups.locator("td:first-child").evaluate_all(BROKEN_WORDS) == []
        assert groups.evaluate("(box) => box.scrollWidth <= box.clientWidth")
