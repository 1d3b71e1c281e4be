"Each kind of input finds its own examples, in training and again for a stored model."

import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from corr_ood import all as ood

QUICK = dict(methods=["erm"], steps=4, seeds=1, workers=1, quiet=True)


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    "Photos beside their outlines, and a model of the photos."
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("listed")
    names = {kind: [f"{folder}/{kind}{i}.png" for i in range(30)] for kind in ("outline", "photo")}
    for name in sum(names.values(), []):
        Image.fromarray(rng.integers(255, size=(8, 8, 3), dtype=np.uint8)).save(name)
    table, model = pd.DataFrame(names).assign(ill=[0, 1] * 15), ood.Spec("mlp", hidden=[])
    ood.compare(table, folder / "study", "ill", image="photo", model=model, size=8, **QUICK)
    return table, folder / "study"


def test_a_model_reads_the_column_that_it_was_trained_on(listed):
    table, model = listed
    for new in (table, table.rename(columns=str.upper), {"north": table}):
        assert list(ood.predict(model, new).input) == list(table.photo)
    with pytest.raises(ood.InputError, match="in a column 'photo'"):
        ood.predict(model, table[["outline"]])
    with pytest.warns(UserWarning, match="the images in 'file' are read"):
        renamed = ood.predict(model, table.rename(columns={"photo": "file"}))
    assert list(renamed.input) == list(table.photo)


def test_two_columns_of_images_are_never_chosen_between(listed):
    table, _ = listed
    for data in (table, {"north": table}):
        with pytest.raises(ood.InputError, match="Both 'outline' and 'photo'"):
            ood.read_problem(data, "ill")
        for name in ("photo", "Photo"):
            assert str(ood.read_problem(data, "ill", image=name).images[0]) == table.photo[0]
    masked = ood.read_problem(table.rename(columns={"outline": "mask_path"}), "ill")
    assert str(masked.images[0]) == table.photo[0]


def test_an_ignored_column_of_images_is_no_input_in_one_table_or_several(listed):
    table = listed[0].drop(columns="outline").assign(age=np.arange(30) / 4)
    for data in (table, {"north": table[:15], "south": table[15:]}):
        problem = ood.read_problem(data, "ill", ignore="Photo")
        assert problem.images == [] and problem.raw[:, 0].tolist() == list(table.age)


def test_one_picture_in_memory_gets_its_files_answer(listed):
    table, model = listed
    picture, (expected,) = Image.open(table.photo[0]), ood.predict(model, table.photo[0]).p_1
    pixels = np.asarray(picture)
    for one in (picture, pixels, [pixels.transpose(2, 0, 1)]):
        assert list(ood.predict(model, one).p_1) == pytest.approx([expected])
    with pytest.raises(ood.InputError, match="one colour picture or 3 grey"):
        ood.predict(model, pixels.transpose(2, 0, 1))


def test_an_images_number_is_a_class_or_a_quantity_or_a_question(listed):
    def classes(**target):
        return len(ood.read_problem(listed[0][["photo"]].assign(**target), *target).classes)

    steps = np.arange(30)
    assert [classes(weight=steps / 7), classes(breed=steps), classes(breed=steps + 1)] == [
        0,
        30,
        30,
    ]
    assert [classes(label=3 * steps), classes(grade=steps % 4 / 2)] == [30, 4]
    with pytest.raises(ood.InputError, match="Set task"):
        classes(age=steps + 18)


def test_bare_names_are_found_in_one_folder_beside_the_table(tmp_path):
    def fill(name):
        (tmp_path / name).mkdir()
        for i in range(4):
            Image.new("L", (4, 4), 50 * i).save(tmp_path / name / f"{i}.png")

    (file := tmp_path / "train.csv").write_text("file,y\n0.png,a\n1.png,b\n2.png,a\n3.png,b\n")
    fill("photos")
    assert ood.read_problem(file, "y").images[3] == tmp_path / "photos/3.png"
    fill("masks")
    with pytest.raises(ood.InputError, match="Both .*masks and .*photos"):
        ood.read_problem(file, "y")


def test_embeddings_are_judged_as_a_whole(tmp_path):
    x = np.maximum(np.random.default_rng(0).normal(-1.5, 1, (400, 80)), 0)
    ood.compare(x[:200], tmp_path, x[:200, :40].sum(1) > 1, model="linear", **QUICK)
    with warnings.catch_warnings(action="error", category=UserWarning):
        ood.predict(tmp_path, x[200:])
    assert ood.drift(tmp_path, x[200:]).empty
    with pytest.warns(UserWarning, match="100% of the new rows are unlike") as said:
        ood.predict(tmp_path, 50 * x[200:] + 1)
    assert len(said) == 1
