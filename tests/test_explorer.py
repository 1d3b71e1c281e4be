"The interactive figure of chapter 12, in a browser."

import re

import pytest
import torch

from corr_ood import all as ood

pytestmark = pytest.mark.site


MOVE = """(form, sliders) => Object.entries(sliders).forEach(([name, value]) => {
  Object.assign(form.elements[name], {step: "any", value}); // also between a slider's stops
  form.elements[name].dispatchEvent(new Event("input", {bubbles: true}));
})"""


def move(page, **sliders):
    page.eval_on_selector("#explorer", MOVE, sliders)


def numbers(locator):
    return [float(text) for text in locator.all_inner_texts()]


def assert_agrees_with_the_library(page):
    "Whatever the sliders hold now, every number on show must follow from it."
    sliders = page.eval_on_selector_all(
        "#explorer input",
        "all => all.map((i) => [i.name, i.valueAsNumber, Number(i.nextSibling.textContent)])",
    )
    assert [row[1] for row in sliders] == [row[2] for row in sliders]
    at = {name: value for name, value, _ in sliders}
    n, lam, alpha = int(at["n"]), at["lam"], at["alpha"]
    risks = torch.tensor([at[f"r{i + 1}"] for i in range(n)], dtype=torch.float64)
    worst, weights = ood.worst_case(risks, alpha, n * lam**2)
    values = [risks.mean(), risks.std(correction=0), ood.rvp(risks, lam), ood.mmrex(risks, alpha)]
    expected = [float(value) for value in (*values, worst)]
    assert numbers(page.locator("#explorer dd")) == pytest.approx(expected, abs=6e-4)
    if len(risks.unique()) == n:  # with ties, several weightings are equally bad
        gradients = [torch.func.grad(f)(risks, w) for f, w in [(ood.rvp, lam), (ood.mmrex, alpha)]]
        expected = torch.cat([*gradients, weights]).tolist()
        assert numbers(page.locator("#explorer td")) == pytest.approx(expected, abs=6e-3)


def assert_the_verdict_holds(page):
    verdict, rows = page.inner_text("#explorer .verdict"), page.locator("#explorer tr")
    *others, worst = numbers(page.locator("#explorer dd"))[2:]
    *weightings, worst_weights = (numbers(rows.nth(i).locator("td")) for i in (1, 2, 3))
    for name, value, weights in zip(["RVP", "MM-REx"], others, weightings, strict=True):
        claims_weights = re.search(f"in weights|worst case is (exactly )?{name}", verdict)
        claims_value = claims_weights or re.search(f"All three|rounds to {name}", verdict)
        assert (value == worst) == bool(claims_value), verdict
        assert weights == worst_weights or not claims_weights, verdict
    assert not re.search(r"-0\.0+\b", page.inner_text("#explorer"))


def test_the_numbers_are_the_library_s(page, address):
    page.goto(address + "explorer.html")
    generator, verdicts = torch.Generator().manual_seed(0), set()
    for trial in range(24):
        n, draws = 2 + trial % 4, torch.randint(11, (7,), generator=generator).tolist()
        risks = {f"r{i + 1}": draws[i] / 10 for i in range(n)}
        move(page, n=n, lam=draws[5] / 4, alpha=draws[6] / 20, **risks)
        assert_agrees_with_the_library(page)
        assert_the_verdict_holds(page)
        verdicts.add(page.inner_text("#explorer .verdict"))
    assert len(verdicts) >= 4


@pytest.mark.parametrize(
    "sliders",
    [
        {"r3": 0.93},
        {"r1": 0.7, "r2": 0.7, "r3": 0.1, "lam": 3},
        {"r1": 0.7, "r2": 0.7, "r3": 0.1, "lam": 1, "alpha": 0.1},
        {"n": 4, "r1": 0.5, "r2": 0.5, "r3": 0.5, "r4": 0.5},
        {"n": 2, "lam": 1.01, "r1": 0.5, "r2": 0.51},
        {"lam": 1.09},
    ],
)
def test_the_verdict_agrees_with_the_numbers_on_show(page, address, sliders):
    page.goto(address + "explorer.html")
    move(page, **sliders)
    assert_agrees_with_the_library(page)
    assert_the_verdict_holds(page)


def test_the_solutions_quote_what_the_figure_shows(page, address):
    page.goto(address + "explorer.html")

    def objectives(lam, *risks):
        move(page, n=len(risks), lam=lam, **{f"r{i + 1}": risk for i, risk in enumerate(risks)})
        rvp, _, worst = page.locator("#explorer dd").all_inner_texts()[2:]
        return rvp, worst

    before, after = objectives(2, 0.1, 0.2, 0.6), objectives(2, 0.2, 0.2, 0.6)
    calm, gloomy = objectives(1, 0, 0, 0, 0, 1), objectives(1, 0, 1, 1, 1, 1)
    quoted = re.findall(r"\d\.\d{3}", " ".join(page.locator(".solution").all_text_contents()))
    assert quoted == [before[0], after[0], before[1], calm[0], gloomy[0]] and after[1] == before[1]
    assert objectives(2, 0, 0, 0, 0, 1)[0] == objectives(0.5, 0, 1, 1, 1, 1)[0] == "1.000"


def test_the_numbers_follow_the_sliders_after_going_back(page, address):
    page.goto(address + "explorer.html")
    move(page, n=4, lam=2.5, r1=0.9)
    page.goto(address + "guarantees.html")
    page.go_back()
    page.wait_for_selector("#explorer input[name=r4]")  # hidden, unless the figure was redrawn
    assert page.input_value("#explorer input[name=lam]") == "2.5"
    assert_agrees_with_the_library(page)


def test_a_finger_can_set_the_values_that_the_exercises_ask_for(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(address + "explorer.html")
    slider, thumb = page.locator("#explorer input[name=lam]"), 16
    box = slider.bounding_box()
    for value in (0.5, 1, 2):
        for slip in (-2, 2):  # pixels
            x = thumb / 2 + (box["width"] - thumb) * value / 3 + slip
            slider.click(position={"x": x, "y": box["height"] / 2})
            assert float(slider.input_value()) == value


COVERED = """(slider, top) => {
  scrollBy({top: slider.getBoundingClientRect().top - top, behavior: "instant"});
  return [slider, ...document.querySelectorAll("#explorer dd")].filter((part) => {
    const box = part.getBoundingClientRect();
    const seen = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    return !part.contains(seen) || box.left < 0 || box.right > innerWidth;
  }).map((part) => part.outerHTML);
}"""


@pytest.mark.parametrize("width", [360, 430])
def test_a_phone_shows_the_values_while_any_slider_moves(page, address, width):
    page.set_viewport_size({"width": width, "height": 560})
    page.goto(address + "explorer.html")
    move(page, n=5, lam=3)
    assert page.locator("#explorer dd").count() == 5
    for slider in page.locator("#explorer input").all():
        for top in (150, 460):  # high on the screen, and low
            assert slider.evaluate(COVERED, top) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
