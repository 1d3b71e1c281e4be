"What the site makes of a notebook's cells, before Quarto renders them."

import pages
import pytest
from bs4 import BeautifulSoup
from fastai.learner import Learner
from fastcore.nbio import mk_cell, new_nb
from nbdev.processors import FilterDefaults

from corr_ood import all as ood


def processed(*sources):
    "A chapter's cells below its title. Those that start with `#|` are code."
    cells = [mk_cell(text, "code" if text.startswith("#|") else "markdown") for text in sources]
    notebook = new_nb([mk_cell("# Title", "markdown"), *cells])
    notebook["path_"] = "nbs/05_chapter.ipynb"
    FilterDefaults()(notebook)
    return [cell.source for cell in notebook.cells[2:]]


def test_a_chapter_shows_the_code_that_it_shares_unless_told_not_to():
    directives = ["exports", "exporti", "exporti\n#| hide", "export"]
    shown = processed(*(f"#| {d}\nx = {i}" for i, d in enumerate(directives)))
    assert [source.splitlines()[-1] for source in shown] == ["x = 0", "x = 1"]


def test_hidden_cells_are_shown_folded_if_the_code_on_show_needs_them():
    cells = [
        "#| export\nimport torch",
        "#| hide\nimport os",
        "#| export\ndef _half(x): return torch.div(x, 2)",
        "#| echo: false\nsize = 4",
        "#| exports\ndef f(os): return _half(os + size)",
    ]
    shown = processed(*cells)
    assert [source.splitlines()[-1][:8] for source in shown] == [
        "import t",
        "def _hal",
        "size = 4",
        "def f(os",
    ]
    assert ["code-fold: true" in source for source in shown] == [True, True, True, False]
    assert "Imports" in shown[0] and "echo" not in shown[2]


def test_a_solution_is_folded_up_to_the_next_exercise():
    cells = ["### One", "#### Solution\nA", "#| exports\nB", "### Two", "#### Solution\nC"]
    html = BeautifulSoup(" ".join(processed(*cells)), "html.parser")
    folds = [[word for word in fold.text.split() if word.isupper()] for fold in html("details")]
    assert folds == [["A", "B"], ["C"]] and "Two" not in html.details.text


def test_a_name_that_fastai_also_uses_is_linked_only_when_it_is_surely_ours():
    dls = ood.domain_loaders(ood.shortcut_domains(n=20), batch_size=2)
    dls.one_batch()
    taken = {name for name in ood.__all__ if hasattr(Learner, name) or hasattr(dls, name)}
    assert taken == pages.AMBIGUOUS
    assert pages.with_links("`predict`, `batch_domain`", set()) == "`predict`, `batch_domain`"
    assert pages.with_links("`ood.predict`", set()).endswith("compare.ipynb#predict)")
    assert pages.with_links("`rvp` `rvp`", set()).endswith("losses.ipynb#rvp) `rvp`")


def test_a_commands_help_keeps_every_word(cli):
    _, text, _ = cli("compare", "--help")
    html = BeautifulSoup(pages.help_as_html(text), "html.parser")
    words = [word for word in text.split() if word not in ("positional", "arguments:", "options:")]
    assert html.get_text(" ").split() == words
    assert "--out OUT" in [flag.text for flag in html("dt")]


@pytest.mark.parametrize("gap, wraps", [(" ", True), ("   ", False)])
def test_printed_sentences_wrap_and_printed_columns_do_not(gap, wraps):
    assert pages.prints_sentences([{"text": [gap.join(["word"] * 20)]}]) == wraps
