"A method of one's own: the guide's lines on every experiment, fair contests, and a paper's tables."

import json
import random
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import toys
from test_presets import NEEDS

import corr_ood.all as ood


@pytest.fixture(scope="module")
def guide():
    "What the guide's first cells define."
    notebook = json.loads((Path(__file__).parents[1] / "nbs/guides/own_runs.ipynb").read_bytes())
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    names = {"ood": ood, "__name__": "__main__"}
    for cell in cells:
        if cell.startswith(("class Decoupling", "def first_look")):
            exec(cell, names)
    return names


@pytest.mark.filterwarnings("ignore:Domain LabelMe has no images")
@pytest.mark.parametrize("name", ood.EXPERIMENTS)
def test_the_guides_lines_run_on(name, guide, tmp_path, real_data, monkeypatch):
    for path in NEEDS.get(name, []):
        real_data(path)
    monkeypatch.setattr("corr_ood.experiment.sweep.usable_cores", lambda: 1)
    results = guide["first_look"](ood.EXPERIMENTS[name], tmp_path, "smoke")
    mine = [result for result in results if result.labels[1].endswith("decoupling")]
    assert mine and all(result.logs["decoupling"][0] > 0 for result in mine)
    assert mine[0].labels[1] in {row["method"] for row in ood.report(results, "last").rows}


BASE = ood.Run(ood.Spec(toys.sites), ood.Spec(toys.network), steps=2, batch_size=4, keep=None)
RANGES = {
    "RVP": {"lam": ood.log_uniform(0.1, 10)},
    ood.VREx: {},
    ood.Spec("IRM", lam=ood.Warmup(1, 1)): {"lam.weight": [1, 10], "lam.steps": [0, 1]},
    "InputNoise": {"std": ood.log_uniform(0.1, 1)},
}
SHARED = {"optimizer.lr": ood.log_uniform(1e-5, 1), "batch_size": [2, 4, 8]}


def test_every_row_gets_the_controls_trials_whoever_else_takes_part():
    rng = random.Random(0)
    for seed in range(10):
        options = {"trials": rng.randint(1, 4), "seeds": rng.randint(1, 3), "seed": seed}
        some = dict(rng.sample(list(RANGES.items()), rng.randint(1, 3)))
        runs, bare = (
            ood.contest(BASE, some, SHARED, held_out=["a", "c"], **options),
            defaultdict(set),
        )
        for run in runs:
            bare[run.method].add(replace(run, methods=[]).id)
        assert len(bare) == len(some) + 1 and all(ids == bare["erm"] for ids in bare.values())
        assert len(runs) == len(bare) * options["trials"] * options["seeds"] * 2
        everyone = ood.contest(BASE, RANGES, SHARED, 5, 3, ["a", "b", "c"], seed=seed)
        assert set(runs) < set(everyone)


@pytest.mark.parametrize("held_out", [None, ["c"], ["a", "b", "c"]])
def test_leave_one_out_has_the_runs_that_it_needs(held_out, tmp_path):
    base = replace(BASE, held_out=["b"], eval_every=2)
    methods = {"InputNoise": RANGES["InputNoise"]}
    runs = ood.contest(base, methods, SHARED, 2, 1, held_out, leave_one_out=True)
    rows = ood.report(ood.sweep(runs, tmp_path, workers=1, quiet=True), "leave-one-out").rows
    wanted = {(m, domain, 2) for m in ("erm", "inputnoise") for domain in held_out or ["b"]}
    assert {(row["method"], row["domain"], row["candidates"]) for row in rows} == wanted
    assert len(runs) == 2 * 2 * (6 if len(wanted) == 6 else 3)  # each pair is trained once


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"methods": ["RVP"]}, "a dict such as"),
        ({"methods": {"RVP": [1, 10]}}, "Ranges are a dict"),
        ({"methods": {"RVP": {"lam": 1}}}, "list of values for lam"),
        ({"shared": {"lr": [1]}}, "optimizer.lr"),
        ({"shared": {"seed": [1]}}, "seeds="),
        ({"trials": 0}, "at least 1"),
        ({"base": replace(BASE, held_out=["a", "b"]), "leave_one_out": True}, "two or more"),
    ],
)
def test_a_contest_that_cannot_be_held_is_refused(options, cause):
    with pytest.raises(ood.InputError, match=cause):
        ood.contest(**{"base": BASE, "methods": RANGES} | options)


def test_the_chosen_settings_are_those_with_the_best_validation_score(cli):
    runs = ood.matching(ood.PACS.shipped(), setting="standard", method="rvp", seed=0)
    rivals = [run for run in runs if run.held_out == ("sketch",)]

    def validation(run):
        curves = (run.scores[d]["valid"]["accuracy"] for d in run.data["train_domains"])
        return max(map(sum, zip(*curves, strict=True)))

    lam = max(rivals, key=validation).run["methods"][0]["with"]["lam"]["with"]["weight"]
    (row,) = ood.report(rivals, chosen=True).chosen.rows
    assert row[4] == f"RVP.lam.weight={lam}"
    assert cli("report", "pacs", "--chosen", "--json")[0] == 2


def test_latex_across_data_sets_compiles_and_fits_the_page(cli, tmp_path):
    sources = "pacs", "waterbirds", "colored-mnist"
    status, out, _ = cli("report", *sources, "--setting", "standard", "--format", "latex")
    pacs, birds, _, summary = out.split("\n\n")
    assert status == 0 and "frozen DINOv2-small" in birds and "frozen DINOv2-small" not in pacs
    assert "method & pacs & waterbirds, worst & colored-mnist, worst & mean" in summary
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{out}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log and "too large" not in log
