"""How long the default `corr-ood compare` takes on 10,000 tweets, with no features cached.

Run it on an idle machine, with the encoder downloaded and the data of `measure.text`.
"""

import os
import subprocess
import time
from tempfile import TemporaryDirectory

import pandas as pd

import corr_ood.all as ood
from corr_ood.experiment.workers import usable_cores
from measure.recording import record_each
from measure.text import SETS


def measured(name: str) -> dict[str, float]:
    "The time on the clock, imports included."
    file, target, source, _ = SETS[name]
    table = pd.read_csv(ood.data_dir() / "text" / file).sample(10_000, random_state=0)
    command = ["corr-ood", "compare", "texts.csv", "--target", target, "--domain", source]
    with TemporaryDirectory() as folder:
        table[["text", target, source]].to_csv(f"{folder}/texts.csv", index=False)
        empty_cache = os.environ | {"CORR_OOD_CACHE": f"{folder}/cache"}
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=empty_cache, check=True)
        seconds = time.perf_counter() - started
    return {"rows": len(table), "cores": usable_cores(), "seconds": round(seconds, 1)}


if __name__ == "__main__":
    record_each("text-time", ["disasters"], measured)
