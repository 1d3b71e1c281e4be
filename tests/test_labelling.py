"The files that ask for a few labels: the manifest, the next command, and the page in a browser."

import codecs
import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from corr_ood.all import ImageFiles, InputError, predict, read_problem
from corr_ood.compare.labelling.gallery import gallery_html
from corr_ood.compare.labelling.offer import offer_labelling

HOSTILE = ["+ve", "null", "<img src=x onerror=alert(1)>", "a, \"b\" 'c' 猫 {{ 7 }}"]
QUICK = "--model scratch --size 8 --steps 2 --methods erm --seeds 1 --workers 1".split()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(classes=("cat", "dog"), count=12, root="photos", stem="{}", seed=0):
    rng = np.random.default_rng(seed)
    for label in classes:
        (folder := Path(root, label)).mkdir(parents=True)
        for i in range(count):
            pixels = rng.integers(0, 255, (8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{stem.replace('{}', str(i))}.png")
    return Path(root)


def features_of(problem):
    return ImageFiles(problem.images, 2).load(range(len(problem.y))).flatten(1).float().numpy()


def offer(problem, folder="study", flags=()):
    return offer_labelling(problem, features_of(problem), Path(folder), flags)


def rows_of(file="study/to_label.csv"):
    with open(file, encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def facts(problem):
    "Each image's class and domain."
    rows = zip(problem.images, problem.y, problem.domain, strict=True)
    return {path.resolve(): (problem.classes[y], problem.domains[d]) for path, y, d in rows}


@pytest.mark.parametrize("folder", ["study", ".", "-a b/it's", "link/study"])
def test_the_manifest_gives_back_the_problem(folder):
    Path("deep/down").mkdir(parents=True)
    Path("link").symlink_to("deep/down")
    for site in ("007", "=north"):
        photos(HOSTILE, 3, f"=photos/{site}", ' -{},"é\n')
    problem = read_problem("=photos")
    file = shlex.split(offer(problem, folder))[2]
    assert not file.startswith("-") and facts(read_problem(file)) == facts(problem)
    rows = rows_of(file)
    assert list(rows[0]) == ["image", "class", "attribute", "domain"]
    assert not any(cell.startswith(tuple("=+-@/")) for row in rows for cell in row.values())


def test_a_study_and_its_pictures_can_move_together():
    offer(read_problem(photos(root="old/photos")), "old/study")
    Path("old").rename("new")
    assert all(path.is_file() for path in read_problem("new/study/to_label.csv").images)


def test_the_next_command_keeps_the_aim(cli):
    aim = "--sensitivity=0.7 --metric=auc --positive=dog".split()
    status, _, err = cli("compare", photos(), "--out", "study", *aim, *QUICK)
    (command,) = (line for line in err.splitlines() if "--guess-attribute" in line)
    assert status == 0 and set(aim) < set(shlex.split(command))


def test_the_next_command_keeps_units_periods_and_the_range_of_greys():
    for i in range(12):
        Image.fromarray(np.full((4, 4), 100 * i, np.uint16)).save(f"{i}.tif")
    table = pd.DataFrame({"file": [f"{i}.tif" for i in range(12)], "gene": ["Aa", "aa"] * 6})
    table["year"], table["patient"] = np.repeat([9, 10], 6), np.arange(12) // 3
    options = dict(unit="patient", ordered=True, exact_labels=True, pixel_range=(-5, 2000.5))
    command = offer(read_problem(table, "gene", "year", **options), flags=["--size", "8"])
    assert "--unit unit --ordered --exact-labels --pixel-range -5 2000.5 --size 8" in command
    again = read_problem("study/to_label.csv", **options | {"unit": "unit"})
    patients = [int(path.stem) // 3 for path in again.images]
    assert again.domains == ["9", "10"] and len({*zip(patients, again.unit, strict=True)}) == 4


@pytest.mark.parametrize("saved", ["as it was", "by a spreadsheet", "beyond reading"])
def test_labels_are_never_lost(saved):
    problem, file = read_problem(photos()), Path("study/to_label.csv")
    offer(problem)
    table = pd.read_csv(file, dtype=str)
    table.loc[20, "attribute"] = "Straße"
    ways = {
        "by a spreadsheet": dict(sep=";", encoding="utf-8-sig"),
        "beyond reading": dict(header=False),
    }
    table.to_csv(file, index=False, **ways.get(saved, {}))
    before = file.read_bytes()
    assert offer(problem) and file.read_bytes() == before


def label_in_file(count):
    "Label the first rows, and return each label by its picture's bytes."
    table = pd.read_csv("study/to_label.csv", dtype=str)
    table["attribute"] = pd.Series((["'=wet", "sèche"] * count)[:count])
    table.to_csv("study/to_label.csv", index=False)
    return labels_by_picture()


def labels_by_picture():
    rows = (row for row in rows_of() if row["attribute"])
    return {Path("study", row["image"]).read_bytes(): row["attribute"] for row in rows}


def misfile(row, name="moved.png"):
    "Move a listed picture to the other class."
    other = {"cat": "dog", "dog": "cat"}[row["class"]]
    return Path("study", row["image"]).rename(Path("photos", other, name))


def test_labels_in_the_file_follow_pictures_that_move_or_swap_names():
    offer(read_problem(photos()))
    labels, before = label_in_file(14), Path("study/to_label.csv").read_bytes()
    moved, gone, one, two = (Path("study", row["image"]) for row in rows_of()[:4])
    misfile(rows_of()[0])
    del labels[gone.read_bytes()]
    one.replace(gone), two.rename(one), gone.rename(two)
    with pytest.raises(InputError, match="no longer there.*first compare again"):
        read_problem("study/to_label.csv", guess_attribute=True)
    with pytest.warns(UserWarning, match="13 of its 14 labels"):
        offer(problem := read_problem("photos"))
    assert labels_by_picture() == labels and not moved.exists()
    assert facts(read_problem("study/to_label.csv", guess_attribute=True)) == facts(problem)
    assert Path("study/to_label.old1.csv").read_bytes() == before
    assert Path("study/to_label.csv").read_bytes().startswith(codecs.BOM_UTF8)


def test_a_download_that_was_not_moved_is_suspected():
    offer(read_problem(photos()))
    with pytest.raises(InputError, match="probably in Downloads") as error:
        read_problem("study/to_label.csv", guess_attribute=True)
    assert "Label more" not in str(error.value)


def test_a_manifest_without_labels_follows_the_pictures():
    offer(read_problem(photos()))
    offer(read_problem(photos(["eel"])))
    assert len(rows_of()) == 36


def test_nothing_is_offered_for_arrays_or_numbers():
    pixels = np.random.default_rng(0).integers(0, 255, (6, 8, 8, 3), dtype=np.uint8)
    assert offer(read_problem(pixels, [0, 1] * 3)) is None
    numbers = read_problem(photos(["1.5", "2.5"]), task="regression")
    assert offer(numbers) is None and not gallery_html(numbers, features_of(numbers))
    assert not Path("study").exists()


def test_both_pages_are_bounded_and_show_names_as_text():
    problem = read_problem(photos([f"<i>{k}" for k in range(25)], 17, stem='"><i>{}'))
    offer(problem)
    pages = [
        gallery_html(problem, features_of(problem)),
        Path("study/label.html").read_text("utf-8"),
    ]
    gallery, label = (BeautifulSoup(page, "html.parser") for page in pages)
    assert (len(gallery("img")), len(label.select("#tiles img"))) == (160, 400)
    assert "10 of 25 classes" in gallery.text and len(rows_of()) == 425
    assert all("holds thumbnails" in page.text and not page("i") for page in (gallery, label))


@pytest.fixture
def opened(tab):
    "Opens a study's page from its file, offline, on a phone's screen. Any fault fails the test."
    screen = dict(viewport={"width": 375, "height": 700}, has_touch=True, offline=True)
    context, faults = tab[0].context.browser.new_context(**screen), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("requestfailed", lambda request: faults.append(request.url))
    context.on("dialog", lambda d: d.accept() if d.type == "confirm" else refuse(d))
    context.clock.set_fixed_time(0)

    def refuse(dialog):
        faults.append(dialog)
        dialog.dismiss()

    def visit(folder="study", looks=()):
        page = context.new_page()
        page.goto(Path(folder, "label.html").resolve().as_uri())
        for i, look in enumerate(looks):
            if i > 1:
                page.click("#add")
            page.locator("#names input").nth(i).fill(look)
            page.keyboard.press("Enter")
        return page

    yield visit
    context.close()
    assert not faults


def tap(page, *buttons):
    "Tap each, a second after the last."
    for button in buttons:
        page.clock.set_fixed_time(page.evaluate("Date.now()") / 1000 + 1)
        page.tap(button)


def shown(page):
    return page.inner_text("#progress")


def save(page):
    "Save as the page says, and return the attribute's column."
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "to_label.csv"
    before = rows_of()
    shutil.copyfile(download.value.path(), "study/to_label.csv")
    empty = {"attribute": ""}
    assert [row | empty for row in rows_of()] == [row | empty for row in before]
    return [row["attribute"] for row in rows_of()]


@pytest.mark.site
def test_keys_taps_skip_undo_and_reload(opened):
    offer(problem := read_problem(photos(count=60)))
    page = opened(looks=["water", "land", "us 1"])
    assert page.locator("#tiles img").count() == 100
    assert page.inner_text("#progress") == "0 labelled, 100 to go"  # typing names labels nothing
    page.keyboard.type("12s34u")
    page.reload()
    assert Path(rows_of()[3]["image"]).name == page.get_attribute("#picture", "alt")
    tap(page, "#undo", "#looks button >> nth=2", "#skip", "#looks button >> nth=0")
    page.keyboard.type("1" * 6 + "2")
    tap(page, "#tiles button >> nth=0", "#looks button >> nth=1")
    page.locator("#names input").nth(1).fill("grass")
    assert page.inner_text("#progress") == "11 labelled, 88 to go"
    expected = ["grass", "grass", "us 1", "", *["water"] * 7, "grass", *[""] * 108]
    assert save(page) == expected

    offer(problem)  # in another browser, a later page starts from the file
    page.evaluate("localStorage.clear()")
    page = opened()
    page.keyboard.type("u1")
    expected[3] = page.input_value("#names input >> nth=0")
    assert save(page) == expected
    offer(read_problem(photos(root="others", seed=1)), "another")
    assert shown(opened("another")) == "0 labelled, 24 to go"
    tap(page, "#again")
    assert shown(opened()) == "0 labelled, 100 to go"


@pytest.mark.site
def test_two_tabs_add_to_each_others_work(opened):
    offer(read_problem(photos()))
    idle, busy = opened(), opened(looks=["water", "land"])
    busy.keyboard.type("12" * 6)
    idle.wait_for_function("document.querySelector('#progress').textContent.startsWith('12 ')")
    tap(idle, "#looks button >> nth=1")
    idle.reload()
    assert save(idle) == ["water", "land"] * 6 + ["land"] + [""] * 11


@pytest.mark.site
@pytest.mark.filterwarnings("ignore:The pictures have changed")
@pytest.mark.parametrize("saved, folder", [(False, "study"), (True, "study"), (False, "second")])
def test_answers_follow_their_pictures_into_a_new_comparison(opened, saved, folder):
    offer(read_problem(photos()))
    page, rows = opened(looks=["water", "land"]), rows_of()
    page.keyboard.type("12" * 6)
    if saved:
        save(page)
    tap(page, "#tiles button >> nth=1", "#looks button >> nth=0")  # newer than the file
    files = (Path("study", row["image"]).read_bytes() for row in rows)
    labels = dict(zip(files, ["water", "water", *["water", "land"] * 5], strict=False))
    misfile(rows[0])
    Path("study", rows[-1]["image"]).unlink()
    for study in {"study", folder}:
        offer(read_problem("photos"), study)
    save(opened(folder))
    assert labels_by_picture() == labels


@pytest.mark.site
def test_a_label_changed_in_the_file_beats_the_browsers(opened):
    offer(problem := read_problem(photos()))
    page = opened(looks=["water", "land"])
    page.keyboard.type("12" * 5)
    save(page)
    file = Path("study/to_label.csv")
    edited = file.read_bytes().replace(b"water", b"sand", 1).replace(b"water", b"WATER.", 1)
    file.write_bytes(edited.replace(b"attribute", b"Attribute", 1))
    offer(problem)
    file.write_bytes(edited)  # the header that `save` reads
    assert save(opened())[:10] == ["sand", "land", *["water", "land"] * 4]


@pytest.mark.site
def test_a_double_click_labels_one_picture(opened):
    offer(read_problem(photos()))
    page = opened(looks=["water", "land"])
    page.dblclick("#looks button >> nth=0")
    assert shown(page) == "1 labelled, 23 to go"


@pytest.mark.site
@pytest.mark.parametrize("keys", ["1112222222", "11111111222"])
def test_save_is_offered_as_soon_as_compare_would_take_the_file(opened, keys):
    offer(read_problem(photos()))
    page = opened(looks=["water", "land"])
    page.keyboard.type(keys[:-1])
    assert page.is_disabled("#save") and page.is_visible("#few")
    page.keyboard.type(keys[-1])
    save(page)
    assert len(read_problem("study/to_label.csv", guess_attribute=True).attributes) == 2


@pytest.mark.site
@pytest.mark.parametrize(
    ("looks", "said"),
    [(["water"], "two values"), (["Water", "water "], "same name"), (["a", "N/A"], "empty cell")],
)
def test_looks_that_compare_could_not_tell_apart_are_refused(opened, looks, said):
    offer(read_problem(photos()))
    page = opened(looks=looks)
    page.click("h1")
    page.keyboard.type("12")
    assert said in page.inner_text("#fault") and page.is_disabled("#save")
    assert page.inner_text("#progress").startswith("0 labelled")


@pytest.mark.site
def test_from_folders_through_the_page_to_a_model(opened, cli):
    photos(HOSTILE, 15, stem='<script>alert({}),"' + "w" * 80)
    status, _, said = cli("compare", "photos", "--out", "study", *QUICK)
    assert status == 0, said
    report = BeautifulSoup(Path("study/report.html").read_text("utf-8"), "html.parser")
    assert [a["href"] for a in report.select("a")] == ["#gallery", "label.html", "label.html"]
    looks = ["=1+1", '</script>, "x"', "w" * 80]
    page = opened(looks=looks)
    page.keyboard.type("123" * 21)
    assert "last" in page.inner_text("#caption")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert save(page) == ["'=1+1", *looks[1:]] * 20
    assert sorted(read_problem("study/to_label.csv", attribute="attribute").attributes) == sorted(
        looks
    )

    assert (command := page.text_content("#command")) in said
    status, _, said = cli(*shlex.split(command)[1:], *QUICK[-4:])
    assert status == 0, said
    columns = predict("study/with-labels", "photos").columns
    assert {name[2:] for name in columns if name.startswith("p_")} == set(HOSTILE)
