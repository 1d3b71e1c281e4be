"Every public name has an entry, with each argument explained and an example."

import importlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pytest
from numpy.typing import ArrayLike, NDArray
from reference import ENTRY, NBS, entry, entry_pages, explanations, is_defined, type_text

from corr_ood import all as ood


def test_the_entries_are_the_public_names():
    assert sorted(entry_pages()) == sorted(ood.__all__)


@pytest.mark.parametrize("name", ood.__all__)
def test_an_entry_explains_its_arguments_and_has_an_example(name):
    cells = json.loads((NBS / entry_pages()[name]).read_bytes())["cells"]
    sources = [(cell["cell_type"], "".join(cell["source"])) for cell in cells]
    start = next(i for i, (_, text) in enumerate(sources) if name in ENTRY.findall(text))
    kind, example = sources[start + 1]
    assert kind == "code" and not re.search(r"^(assert |test_eq\(|#\| hide)", example, re.M)
    if not is_defined(target := getattr(ood, name)):
        assert ENTRY.sub("", sources[start][1]).strip()
        return
    assert target.__doc__ and [a for a, text in explanations(target).items() if not text] == []
    text = entry(name, target)
    written = re.findall(r"```python.*?```|\[`[^`]*`\]\{\.kind", text, re.S)
    assert not re.search(r"<|\b(numpy|typing|corr_ood)\.", "".join(written))
    module = importlib.import_module(re.search(r"\[From `([\w.]+)`", text)[1])
    assert getattr(module, name) is target


def test_an_entry_shows_the_call_and_the_comments():
    text = entry("rvp", ood.rvp)
    assert text.startswith("### rvp {#rvp .entry}") and "-> Tensor" in text
    assert f"**lam** [`float`]{{.kind}}\n:   {explanations(ood.rvp)['lam']}" in text
    assert "From `corr_ood.losses.risk`, derived in [chapter 9](/09_domain_risks.ipynb)" in text


def test_an_entry_names_no_module_that_may_move():
    assert "From `corr_ood.all`" in entry("check", ood.check)


def test_options_that_are_passed_on_are_explained_one_by_one():
    assert {"adjust", "rescale", "reset_opt"} <= set(explanations(ood.RVP))


@pytest.mark.parametrize(
    "annotation, text",
    [
        (str | ArrayLike | None, "ArrayLike | None"),
        (dict[str, NDArray[np.int64]], "dict[str, ndarray]"),
        (ood.Weight | None, "Weight | None"),
        (Literal["auto"] | Sequence[float], '"auto" | Sequence[float]'),
        (Callable[[int, str], "Run"], "Callable[[int, str], Run]"),  # noqa: F821
    ],
)
def test_a_type_reads_as_one_would_write_it(annotation, text):
    assert type_text(annotation) == text
