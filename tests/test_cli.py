"The command line, as a user meets it."

import csv
import io
import json
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from corr_ood.commands.report import _RULES
from corr_ood.experiment.publish import shipped_folder
from corr_ood.experiment.rules import RULES
from corr_ood.experiment.store import Result, write_json
from corr_ood.papers import demo
from corr_ood.papers.catalog import EXPERIMENTS

KEYS = {"data", "method", "setting", "domain", "accuracy", "n", "seeds", "rule"}


def test_the_installed_command_answers():
    command = Path(sysconfig.get_path("scripts"), "corr-ood")
    assert "reproduce" in subprocess.check_output([command, "--help"], text=True)
    assert _RULES == list(RULES)


@pytest.mark.parametrize("args", [["--help"], ["reproduce"], ["report", "pacs"]])
def test_reading_commands_load_neither_torch_nor_fastai(args):
    script = f"""
import sys
from corr_ood.cli import main
try: main({args})
except SystemExit: pass
assert not {{"torch", "fastai"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_demo_shortened(cli, tmp_path, monkeypatch):
    runs = [replace(r, steps=2, data=r.data.replace(repeats=1)) for r in demo.demo_runs()]
    rvp, l2 = runs[-1].methods  # a run that ends within its warm-up has no row
    runs[-1] = replace(runs[-1], methods=[rvp.replace(lam=rvp.options["lam"].replace(steps=1)), l2])
    monkeypatch.setattr(demo, "demo_runs", lambda seed: runs)
    status, out, err = cli("demo", "--out", tmp_path, "--json")
    rows = json.loads(out)
    assert status == 0 and "[4/4" in err and all(KEYS <= set(row) for row in rows)
    assert [(row["data"], row["method"], row["domain"], row["n"]) for row in rows] == [
        ("cmnist", "erm", "shifted", 1000),
        ("cmnist", "correlation", "shifted", 1000),
        ("colored-mnist", "erm", "worst", 1000),
        ("colored-mnist", "rvp", "worst", 1000),
    ]
    assert Image.open(tmp_path / "demo.png").width > 1000
    _, out, err = cli("demo", "--out", tmp_path)
    assert "colours shifted" in out and "Skipping 4" in err


@pytest.mark.parametrize(
    "args, message",
    [
        (["reproduce", "mnist"], "Choose from sensitivity"),
        (["reproduce", "cmnist", "--preset", "huge"], "invalid choice"),
        (["reproduce", "elastic", "--preset", "smoke", "--device", "tpu"], "not available"),
        (["reproduce", "elastic", "--workers", "0"], "at least 1"),
        (["reproduce", "elastic", "--out", "a-file"], "Choose another folder"),
        (["reproduce", "elastic", "--preset", "smoke", "--publish"], "cannot be published"),
        (["reproduce", "vlcs"], "unpack it so that"),
        (["demo", "--seed", "-1"], "seed must be"),
        (["report", "nowhere"], "holds no runs"),
        (["report", "a-file"], "holds no runs"),
        (["report", "cmnist", "--setting", "fast"], "standard"),
        (["report", "cmnist", "--plot", "chart.doc"], ".png"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CORR_OOD_DATA", str(tmp_path))
    (tmp_path / "a-file").touch()
    status, out, err = cli(*args)
    assert (status, out) == (2, "") and message in err and "Traceback" not in err


def test_a_dry_run_trains_nothing(cli, tmp_path):
    status, out, _ = cli(
        "reproduce", "elastic", "--preset", "paper", "--dry-run", "--out", tmp_path
    )
    assert status == 0 and "6 of 6 runs to do: about" in out and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", sorted(set(EXPERIMENTS) - {"vlcs"}))
def test_shipped_results_match_their_declarations(cli, name):
    manifest = json.loads((shipped_folder(EXPERIMENTS[name]) / "cpu.manifest.json").read_bytes())
    missing = {result.id for result in EXPERIMENTS[name].shipped() if result.status == "missing"}
    assert missing == set(manifest.get("not_run", []))
    rows = json.loads(cli("report", name, "--json")[1])
    assert rows and all(KEYS <= set(row) and 0 <= row["accuracy"] <= 100 for row in rows)
    standard = [(r["data"], r["method"], r["domain"]) for r in rows if r["setting"] == "standard"]
    assert standard and len(standard) == len(set(standard))


def test_what_did_not_run_says_so(cli):
    assert "not run" in cli("report", "vlcs")[1]
    _, out, err = cli("report", "cmnist", "--preset", "paper", "--json")
    assert json.loads(out) == [] and "Not run" in err


def store(folder, count, domain="new"):
    for i in range(count):
        scores = {"old": {"valid": {"n": 9, "accuracy": [0.5, i / count]}}}
        scores[domain] = {"test": {"n": 9, "accuracy": [0.0, i / count]}}
        run = {"dataset": "toy", "method": "erm", "steps": i}
        result = Result(run, "done", steps=[1, 2], scores=scores, data={"train_domains": ["old"]})
        write_json(folder / result.id / "result.json", vars(result))


def test_names_stay_text_in_every_format(cli, tmp_path):
    name = "=St_Mary & $Co$ | <i>"
    store(tmp_path, 4, name)

    def shown(*options):
        status, out, _ = cli("report", tmp_path, *options)
        assert status == 0
        return out

    assert name in shown() and "Rule validation" in shown()
    assert r"=St\_Mary \& \$Co\$ \textbar{}" in shown("--format", "latex")
    assert r"=St\_Mary &amp; \$Co\$ \| &lt;i&gt;" in shown("--format", "markdown")
    (row,) = csv.DictReader(io.StringIO(shown("--format", "csv")))
    assert (row["domain"], row["accuracy"], row["rule"]) == (f"'{name}", "75.0", "validation")
    assert "flattery" in shown("--all-rules")
    shown("--plot", tmp_path / "chart.png")
    assert Image.open(tmp_path / "chart.png").width > 500
