"Folders of images as people keep them must give the right labels and the right pixels."

import os
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFile

from corr_ood.compare.problem import read_problem
from corr_ood.compare.read.examples import read_images_like
from corr_ood.data.decoding import read_image, reading_key
from corr_ood.data.images import check_images, image_folders
from corr_ood.errors import InputError

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
BYTES = (255 * RAMP).round().astype(np.uint8)


def fill(root, pattern, pixels=BYTES, name="1.png", sites="ab", extras=("",)):
    for site in sites:
        for label in ("cat", "dog"):
            for extra in extras:
                folder = root / pattern.format(site=site, label=label, extra=extra)
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / name)
    return root


def said(problem):
    return " ".join(problem.notes)


@pytest.mark.parametrize(
    "pattern, extras",
    [
        ("{site}/{extra}/{label}", ["train", "test"]),
        ("{extra}/{site}/{label}", ["Training", "val"]),
        ("{site}/{label}/{extra}", ["train", "test"]),
        ("export/{site}/{label}", [""]),
        ("{site}/images/{label}", [""]),
        ("{site}/{label}/{site}{label}{extra}", [1, 2]),
    ],
)
def test_an_extra_level_is_passed_over_with_a_note(tmp_path, pattern, extras):
    problem = read_problem(fill(tmp_path, pattern, extras=extras))
    assert (problem.domains, problem.classes) == (["a", "b"], ["cat", "dog"])
    assert len(problem.y) == 4 * len(extras) and "level" in said(problem)
    for path, site, label in zip(problem.images, problem.domain, problem.y, strict=True):
        assert {"ab"[site], problem.classes[label]} <= set(path.relative_to(tmp_path).parts)


def test_an_unclear_level_is_settled_by_layout(tmp_path):
    fill(tmp_path, "{site}/{extra}/{label}", extras=["ann", "bob"])
    for reader in (read_problem, image_folders):
        with pytest.raises(InputError, match="Set layout"):
            reader(tmp_path)
    assert image_folders(tmp_path, layout="domain/*/class", valid=0.5).classes == ("cat", "dog")
    problem = read_problem(tmp_path, layout="domain/unit/class")
    assert (problem.classes, problem.unit.tolist()) == (["cat", "dog"], [0, 0, 1, 1] * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these names")
def test_odd_names_and_a_link_that_loops(tmp_path):
    labels = ["a\\b", "nan", "spaced ", os.fsdecode(b"caf\xe9"), "x.png"]
    for label in labels:
        (tmp_path / "site" / label).mkdir(parents=True)
        Image.fromarray(BYTES).save(tmp_path / "site" / label / f" {label}.png")
    (tmp_path / "site/nan/again").symlink_to(tmp_path)
    problem = read_problem(tmp_path)
    assert len(problem.classes) == len(problem.images) == 5
    check_images(problem.images)


def test_a_site_in_an_unread_format_is_named(tmp_path):
    fill(tmp_path, "{site}/{label}")
    (tmp_path / "phone/cat").mkdir(parents=True)
    (tmp_path / "phone/cat/1.HEIC").write_bytes(b"not decoded")
    (tmp_path / "a/README.txt").write_text("paperwork")
    assert "skipped: 1 .heic. That leaves nothing of the folder(s) phone." in said(
        read_problem(tmp_path)
    )
    with pytest.warns(UserWarning, match="heic"):
        assert len(read_images_like(tmp_path, version=2).images) == 4


@pytest.mark.parametrize(
    "pixels",
    [
        (4095 * RAMP).round().astype(np.uint16),
        (1023 * RAMP).round().astype(np.uint16),
        (65535 * RAMP).round().astype(np.uint16),
        (2000 * RAMP - 1000).round().astype(np.int32),
        (1e-3 * RAMP).astype(np.float32),
        (295 + 10 * RAMP).astype(np.float32),
    ],
)
def test_scientific_images_read_as_the_same_picture(tmp_path, pixels):
    problem = read_problem(fill(tmp_path, "{site}/{label}", pixels, "1.tif"))
    for pixel_range in ("auto", problem.pixel_range or "auto"):
        read = np.asarray(read_image(problem.images[0], pixel_range=pixel_range))
        np.testing.assert_array_equal(read[..., 0], BYTES)


def test_a_dim_image_stays_dimmer_than_its_neighbours(tmp_path):
    fill(tmp_path, "{site}/{label}", (4095 * RAMP).astype(np.uint16))
    fill(tmp_path, "{site}/{label}", (819 * RAMP).astype(np.uint16), "dim.png")
    problem = read_problem(tmp_path)
    dim = read_image(tmp_path / "a/cat/dim.png", pixel_range=problem.pixel_range)
    assert np.asarray(dim).max() == 51 and "4095 as white" in said(problem)
    assert read_problem(tmp_path, pixel_range=[0, 819]).pixel_range == (0, 819)
    with pytest.raises(InputError, match="pixel_range must be"):
        read_problem(tmp_path, pixel_range=[9, 0])


def test_pages_and_darkness_are_noted_and_ordinary_pictures_are_not(tmp_path):
    problem = read_problem(fill(tmp_path, "{site}/{label}"))
    assert (problem.notes, problem.pixel_range) == ([], None)
    page = Image.fromarray(BYTES)
    page.save(tmp_path / "a/cat/stack.tif", save_all=True, append_images=[page])
    notes = said(read_problem(fill(tmp_path, "{site}/{label}", BYTES // 16, sites="c")))
    assert "1 image(s) have several pages" in notes and "domain c are nearly black" in notes


def test_a_table_of_images_takes_every_role(tmp_path):
    fill(tmp_path, "{site}/{label}")
    rows = [[f"{s}\\{c}\\1.png", s, c, s + c] for s in "ab" for c in ("cat", "dog")]
    table = pd.DataFrame(rows, columns=["file", "place", "animal", "owner"])
    table.to_csv(tmp_path / "t.csv", index=False)
    problem = read_problem(tmp_path / "t.csv", "animal", attribute="place", unit="owner")
    assert problem.images[3] == tmp_path / "b/dog/1.png"
    assert (problem.attribute.tolist(), problem.unit.tolist()) == ([0, 0, 1, 1], [0, 1, 2, 3])
    labelled = read_images_like(tmp_path / "a", version=2, target="animal", classes=["dog", "Cat"])
    assert labelled.y.tolist() == [1, 0]


def test_each_unreadable_image_comes_with_its_reason(tmp_path, monkeypatch):
    Image.effect_noise((64, 64), 50).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-200])
    check_images([cut] * 4, tolerant=True)
    assert ImageFile.LOAD_TRUNCATED_IMAGES is False
    with pytest.raises(InputError, match="cut.jpg .image file is truncated"):
        check_images([cut])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(InputError, match="limit of 2,000 pixels"):
        check_images([cut], tolerant=True)
    with pytest.raises(InputError, match="cut.jpg is too large.*2,000 pixels"):
        read_problem([cut, cut], target=["no", "yes"])


@pytest.mark.parametrize("white, kind", [(65535, np.uint16), (4095, np.uint16), (1, np.float32)])
def test_a_negative_is_turned_round_except_for_an_older_model(tmp_path, white, kind):
    pixels = (white * RAMP).round(9 if white == 1 else 0).astype(kind)
    Image.fromarray(pixels).save(path := tmp_path / "xray.tif", tiffinfo={262: 0})
    for version, expected in [(3, 255 - BYTES), (2, BYTES)]:
        read = read_images_like(path, version=version)
        np.testing.assert_array_equal(np.asarray(read_image(read.images[0]))[..., 0], expected)
        assert read.names == [str(path)]
    assert reading_key(path) != reading_key(read.images[0])


@pytest.mark.parametrize(
    "image, mask",
    [("7.png", "7_mask.png"), ("7.jpg", "7-Mask_2.png"), ("images/7.png", "masks/7.png")],
)
def test_masks_are_no_examples(tmp_path, image, mask):
    for path in (tmp_path / label / name for label in ("cat", "dog") for name in (image, mask)):
        fill(path.parent, "", name=path.name)
    problem = read_problem(tmp_path)
    assert problem.images == [tmp_path / "cat" / image, tmp_path / "dog" / image]
    assert problem.classes == ["cat", "dog"] and "2 mask(s)" in said(problem)


def test_pictures_of_masks_are_examples(tmp_path):
    fill(tmp_path / "masks", "", name="1_mask.png")
    fill(tmp_path / "faces", "", name="1.png")
    assert read_problem(tmp_path).classes == ["faces", "masks"]


def test_ids_find_their_files_without_an_ending(tmp_path):
    fill(tmp_path, "{label}", name="1.2.JPG")
    (path := tmp_path / "t.csv").write_text("id,animal,age\ncat/1.2,cat,3\ndog/1.2,dog,4\n")
    problem = read_problem(path, "animal", image="id")
    assert problem.images == [tmp_path / "cat/1.2.JPG", tmp_path / "dog/1.2.JPG"]
    assert read_images_like(path, version=3).images == problem.images
    assert "such as 'age'" in said(problem)


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"sep": ";", "encoding": "cp1252", "lineterminator": "\r\n"},
        {"encoding": "utf-8-sig", "quoting": 1},
        {"sep": "\t", "encoding": "utf-16"},
    ],
)
def test_a_partly_labelled_manifest_is_read_where_it_lies(tmp_path, saved):
    names = [f"{label}/é {i}.png" for i in range(15) for label in ("+ve", "null")]
    for path in (tmp_path / "photos" / name for name in names):
        fill(path.parent, "", name=path.name, sites="a")
    table = pd.DataFrame({"image": [f"../photos/{name}" for name in names]})
    table["class"], table["attribute"] = (
        ["'+ve", "'null"] * 15,
        ["sea", "land", "sea"] * 4 + [""] * 18,
    )
    (tmp_path / "study").mkdir()
    table.to_csv(path := tmp_path / "study/to_label.csv", index=False, **saved)
    problem = read_problem(path, guess_attribute=True)
    assert [p.resolve() for p in problem.images] == [tmp_path / "photos" / name for name in names]
    assert (problem.classes, problem.y.tolist()) == (["+ve", "null"], [0, 1] * 15)
    assert problem.attribute.tolist() == [1, 0, 1] * 4 + [-1] * 18
    assert "'attribute' is not used" in said(read_problem(path))
    with pytest.raises(InputError, match="No image.*put it back.*ignore"):
        read_problem(path.rename(tmp_path / "to_label.csv"), guess_attribute=True)
