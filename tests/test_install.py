"Each form of the package, outside the checkout and with only its declared requirements."

import json

import pytest
from environments import ROOT, Environment, closure, declared
from packaging.requirements import Requirement

SHORT_DEMO = """
from dataclasses import replace
from corr_ood import cli
from corr_ood.papers import demo
runs = [replace(run, steps=2, data=run.data.replace(repeats=1)) for run in demo.demo_runs()]
rvp, l2 = runs[-1].methods  # a run that ends within its warm-up has no row
runs[-1] = replace(runs[-1], methods=[rvp.replace(lam=rvp.options["lam"].replace(steps=1)), l2])
demo.demo_runs = lambda seed: runs
raise SystemExit(cli.main(["demo", "--json"]))
"""


def files(package):
    found = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in found if path.is_file()}


@pytest.mark.parametrize(
    "form",
    [
        pytest.param("wheel", marks=pytest.mark.installed),
        pytest.param("sdist", marks=pytest.mark.exhaustive),
        pytest.param("git", marks=pytest.mark.exhaustive),
    ],
)
def test_the_package_arrives_whole_and_runs_the_demo(form, built, tmp_path):
    user = Environment(tmp_path / "env", declared()).install(built[form])
    assert files(user.packages / "corr_ood") == files(ROOT / "corr_ood")
    assert (user.packages / "corr_ood" / "py.typed").exists()
    rows = json.loads(user.run("corr-ood", "report", "cmnist", "--json", cwd=tmp_path).stdout)
    assert rows[0]["seeds"] == 3
    rows = json.loads(user.run("python", "-c", SHORT_DEMO, cwd=tmp_path).stdout)
    assert [row["method"] for row in rows] == ["erm", "correlation", "erm", "rvp"]
    assert (tmp_path / "corr-ood-demo" / "demo.png").exists()


@pytest.mark.exhaustive
def test_a_missing_extra_is_named(built, tmp_path):
    from PIL import Image

    user = Environment(tmp_path / "env", declared()).install(built["wheel"])
    for i in range(20):
        (folder := tmp_path / "photos" / f"site{i % 2}" / f"class{i // 10}").mkdir(
            0o777, True, True
        )
        Image.new("RGB", (8, 8), (i, 0, 0)).save(folder / f"{i}.png")
    commands = {
        "images": "compare photos --out study",
        "dask": "reproduce elastic --preset smoke --scheduler tcp://127.0.0.1:1",
    }
    for extra, command in commands.items():
        error = user.run("corr-ood", *command.split(), cwd=tmp_path, status=2).stderr
        assert f"the '{extra}' extra" in error and "Traceback" not in error


@pytest.mark.installed
def test_a_type_checker_sees_the_installed_types(built, tmp_path):
    mypy = pytest.importorskip("mypy.api")
    user = Environment(tmp_path / "env", []).install(built["wheel"], "--no-deps")
    (tmp_path / "use.py").write_text("from corr_ood.all import *\nrvp_lambda('three')\n")
    options = ["--config-file=", "--python-executable", user.python, "--cache-dir", tmp_path]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        report, _, _ = mypy.run([*map(str, options), "use.py"])
    assert 'incompatible type "str"; expected "int"' in report and "Found 1 error" in report


@pytest.mark.installed
def test_nothing_that_we_bring_needs_a_newer_library_than_we_ask_for():
    "Otherwise pip, to install it, upgrades a library that met our bounds."
    lowest = {
        wanted.name: bound.version
        for wanted in map(Requirement, declared())
        for bound in wanted.specifier
        if bound.operator == ">="
    }
    brought = {found.name.lower(): found for found in closure(declared())}
    # Whoever has an old NumPy or torch has these too, in versions that fit.
    for name in ("pandas", "scipy", "scikit-learn", "matplotlib", "torchvision"):
        del brought[name]
    upgrades = [
        f"{name} needs {need}"
        for name, found in brought.items()
        for need in map(Requirement, found.requires or [])
        if need.name in lowest and (not need.marker or need.marker.evaluate({"extra": ""}))
        if not need.specifier.contains(lowest[need.name])
    ]
    assert upgrades == []
