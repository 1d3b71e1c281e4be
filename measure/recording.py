"The command line that the scripts share."

import argparse
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from corr_ood.experiment.environment import describe_environment
from corr_ood.experiment.shipped import RESULTS
from corr_ood.experiment.store import write_json
from corr_ood.models.tools import pick_device


def record_each(kind: str, names: Sequence[str], measured: Callable[[str], object]) -> None:
    "Measure the `names` that the command line asks for, and write each to `results/kind`."
    parser = argparse.ArgumentParser(description=f"Rewrite the records in results/{kind}.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(names)}")
    parser.add_argument("--out", type=Path, default=RESULTS / kind, help="another folder")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in names]:
        parser.error(f"Nothing is called '{unknown[0]}'. Choose from {', '.join(names)}.")
    for name in args.names or names:
        environment = describe_environment(pick_device(None))
        with warnings.catch_warnings(action="ignore"):
            record = measured(name)
        write_json(
            path := args.out / f"{name}.json", {"record": record, "environment": environment}
        )
        print(f"Wrote {path}", flush=True)
