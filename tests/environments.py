"Environments that hold what a user's would, made in seconds by borrowing from this one."

import os
import shutil
import subprocess
import sys
import venv
from configparser import ConfigParser
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def declared():
    settings = ConfigParser()
    settings.read(ROOT / "settings.ini", encoding="utf-8")
    return settings["DEFAULT"]["requirements"].strip().splitlines()


def closure(requirements):
    "The installed distributions that these requirements need, directly or not."
    todo, seen, found = list(map(Requirement, requirements)), set(), {}
    while todo:
        wanted = todo.pop()
        distribution = metadata.distribution(wanted.name)
        found[distribution.name] = distribution
        for extra in {"", *wanted.extras}:
            if (distribution.name, extra) not in seen:
                seen.add((distribution.name, extra))
                needs = map(Requirement, distribution.requires or [])
                todo += [r for r in needs if not r.marker or r.marker.evaluate({"extra": extra})]
    return found.values()


class Environment:
    "A virtual environment with links to `requirements` and pip, and to nothing else."

    def __init__(self, folder, requirements):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin" / "python"
        (self.packages,) = folder.glob("lib/python*/site-packages")
        for distribution in closure([*requirements, "pip", "setuptools"]):
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (self.packages / name).exists():
                    (self.packages / name).symlink_to(distribution.locate_file(name))
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.variables["OMP_NUM_THREADS"] = "1"

    def run(self, program, *args, cwd, status=0):
        command = [self.python.with_name(program), *map(str, args)]
        done = subprocess.run(command, cwd=cwd, env=self.variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def install(self, source, *options):
        "With no index, pip fails if a declared requirement is not already here."
        options += "--no-index", "--no-build-isolation"
        self.run("python", "-m", "pip", "install", *options, source, cwd=self.packages)
        return self


def repository(folder):
    "A git repository of the project's files as they are now, committed or not."
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for words in [("init", "-q"), ("add", "."), (*author, "commit", "-qm", "All")]:
        subprocess.run(["git", *words], cwd=folder, check=True)
    return folder


def distributions(source, folder):
    "The sdist, and the wheel that is built from it."
    command = [sys.executable, "-m", "build", "--no-isolation", "-o", folder, source]
    subprocess.run(command, check=True, capture_output=True)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}
