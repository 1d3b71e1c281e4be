"Programs and stored runs written against a release keep working."

import hashlib
import importlib
import json
import shutil
import zipfile
from functools import reduce
from pathlib import Path

import pytest
from surface import flags, parameters

from corr_ood import all as ood
from corr_ood.cli import _parser

RELEASES = FIRST, SECOND, *_ = sorted(Path(__file__).with_name("released").iterdir())
SURFACES = {r.name: json.loads((r / "surface.json").read_bytes()) for r in RELEASES}
each_surface = pytest.mark.parametrize("surface", SURFACES.values(), ids=SURFACES)
# The reference names these modules. Everything else is promised in `corr_ood.all` alone, and so
# are the names that the first two releases' modules merely passed on.
NAMED = ("corr_ood.losses.", "corr_ood.theory.", "corr_ood.callback.")
MODULES = [
    pytest.param(release, path, names, id=f"{release}-{path}")
    for release, surface in SURFACES.items()
    for path, names in surface["modules"].items()
    if names
]


def released_id(run):
    "The id of a stored run, worked out without the library."
    kept = {k: v for k, v in run.items() if k not in ("dataset", "method", "setting")}
    plain = json.loads(
        json.dumps(kept), parse_float=lambda n: int(float(n)) if float(n) % 1 == 0 else float(n)
    )
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def accepts_old_calls(then, now):
    names = {p.strip("*.=") for p in now}
    positional = [[p.rstrip("=") for p in side if p[0] not in "*."] for side in (then, now)]
    required = [{p.lstrip("*") for p in side if p[-1] != "=" and p[:2] not in ("**", "..")}
                for side in (then, now)]  # fmt: skip
    return (
        positional[1][: len(positional[0])] == positional[0]
        and all(p.strip("*.=") in names for p in then if p[:2] not in ("**", ".."))
        and any(p[:2] == "**" for p in now) >= any(p[:2] == "**" for p in then)
        and required[1] <= required[0]
    )


def test_the_comparison_of_signatures_can_fail():
    assert accepts_old_calls(["a", "b="], ["a", "b=", "c=", "*d="])
    for broken in (["a"], ["a", "b"], ["a", "c=", "b="], ["a", "*b="], ["a", "b=", "*c"]):
        assert not accepts_old_calls(["a", "b="], broken)


@pytest.mark.parametrize(("release", "path", "names"), MODULES)
def test_a_module_keeps_its_names_and_arguments(release, path, names):
    named = path == "corr_ood.cli" or (release >= "format-3" and path.startswith(NAMED))
    module = importlib.import_module(path if named else "corr_ood.all")
    for name, then in names.items():
        now = parameters(reduce(getattr, name.split("."), module))
        assert not then or accepts_old_calls(then, now), f"{name}: {then} became {now}"
        assert "." in name or name in module.__all__


@each_surface
def test_all_keeps_its_names(surface):
    assert set(surface["all"]) <= set(ood.__all__)


@each_surface
def test_commands_keep_their_flags(surface):
    now = flags(_parser())
    for command, options in surface["flags"].items():
        for flag, choices in options.items():
            assert not now[command][flag] or set(choices) <= set(now[command][flag])


@each_surface
def test_a_part_keeps_the_name_that_run_ids_hash(surface):
    names = surface["names_in_runs"]
    changed = {"resnet": "resnet_2"}  # another network, whose runs must have other ids
    assert [ood.Spec(getattr(ood, name)).name for name in names] == [
        changed.get(name, name) for name in names
    ]


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda release: release.name)
def test_stored_runs_keep_their_ids(release):
    for golden, stored in json.loads((release / "ids.json").read_bytes()).items():
        assert ood.Run.from_json(stored).id == released_id(stored) == golden


def released_study(folder):
    "Unpack the stored study as the release would have written it at `folder`."
    place = json.dumps(str(folder))[1:-1].encode()
    with zipfile.ZipFile(FIRST / "study.zip") as archive:
        files = {Path(name): archive.read(name) for name in archive.namelist()}
    files = {p: b.replace(b"STUDY", place) if p.suffix == ".json" else b for p, b in files.items()}
    ids = {
        path.parent.name: released_id(json.loads(content)["run"])
        for path, content in files.items()
        if path.name == "result.json"
    }
    for path, content in files.items():
        target = folder.joinpath(*(ids.get(part, part) for part in path.parts))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def test_a_released_study_resumes_where_it_stands(tmp_path):
    released_study(study := tmp_path.resolve() / "study")
    stored = {path: path.read_bytes() for path in study.glob("runs/*/result.json")}
    options = dict(model="linear", methods=["rvp"], steps=4, seeds=1, workers=1, quiet=True)
    ood.compare(FIRST / "study.csv", study, "ill", "site", **options)
    assert len(stored) == 18
    assert {path: path.read_bytes() for path in study.glob("runs/*/result.json")} == stored


def test_the_second_releases_study_is_accepted_and_its_runs_are_reused(tmp_path):
    shutil.unpack_archive(SECOND / "study.zip", study := tmp_path / "study")
    stored = {path: path.read_bytes() for path in study.glob("runs/*/result.json")}
    options = dict(methods=["rvp"], steps=8, workers=1, quiet=True)
    ood.compare(SECOND / "study.csv", study, "ill", "site", **options)
    assert len(stored) == 27
    assert {path: path.read_bytes() for path in stored} == stored
