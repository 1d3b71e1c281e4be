"People and pictures, not rows, are what `compare` splits and counts."

import json

import numpy as np
import pandas as pd
import pytest
from clinics import TOKEN, lines
from PIL import Image

from corr_ood.all import audit, check, compare, predict, read_problem


def visits(name="patient_id", spell=int):
    "Sixty patients, whose label is a coin and whose measurements hardly change."
    rng = np.random.default_rng(0)
    who = rng.integers(60, size=600)
    table = pd.DataFrame(rng.normal(rng.normal(size=(60, 3))[who], 0.01)).add_prefix("x")
    return table.assign(**{name: list(map(spell, who))}, ill=rng.integers(2, size=60)[who]), who


def test_a_patient_is_never_both_trained_on_and_tested_unless_the_user_says_so(tmp_path):
    table, who = visits()
    honest, leaky = (
        compare(table, tmp_path / str(unit), "ill", unit=unit, model="linear", **TOKEN)
        for unit in (None, False)
    )
    assert lines(honest, "trees")[0]["accuracy"] < 75 < 95 < lines(leaky, "trees")[0]["accuracy"]
    assert "'patient_id' are kept together" in " ".join(honest.summary)
    assert len(predict(honest.folder, table.drop(columns="patient_id"))) == 600
    held = pd.read_csv(honest.folder / "held_out.csv")
    assert len(held) == np.isin(who, who[held.input - 1]).sum()
    assert len({*zip(held.subject_id, who[held.input - 1], strict=True)}) == 12
    with pytest.warns(UserWarning, match="subject_id"):
        by_patient = audit(held, "target")
    by_row = audit(held, "target", unit=False)
    assert by_patient.high[0] - by_patient.low[0] > 2 * (by_row.high[0] - by_row.low[0])


@pytest.mark.parametrize("name", ["Patient ID", "subjectId", "MRN", "id", "lesion_id", "Nummer"])
@pytest.mark.parametrize("spell", [int, "P-{:03}".format])
def test_a_unit_is_found_by_its_name_or_its_rows_in_a_frame_or_a_file(tmp_path, name, spell):
    table, who = visits(name, spell)
    table.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    for data, ignore in [(table, []), (tmp_path / "t.csv", []), (table, [name])]:
        problem = read_problem(data, "ill", ignore=ignore)
        assert problem.unit_name == name and len(problem.columns) == 3
        assert pd.factorize(problem.unit)[0].tolist() == pd.factorize(who)[0].tolist()


@pytest.mark.parametrize("name", ["county", "County_ID", "zip_code", "product_id", "date"])
def test_a_category_stays_an_input_even_if_it_fixes_the_other_columns(name):
    problem = read_problem(visits(name)[0], "ill")
    assert problem.unit is None and problem.columns[-1]["name"] == name
    assert "unit" not in " ".join(check(problem).notes)


def test_the_user_can_overrule_it(cli, tmp_path):
    table = visits()[0].assign(clinic=np.arange(600) % 12)
    assert read_problem(table, "ill", unit="clinic").unit.max() == 11
    assert read_problem(table, "ill", categorical=["patient_id"]).unit is None
    table.to_csv(path := tmp_path / "t.csv", index=False)
    said = [cli("check", path, "--target", "ill", *flag)[1] for flag in ([], ["--no-unit"])]
    assert ["taken for the unit" in text for text in said] == [True, False]


def test_copies_are_no_further_evidence_that_a_column_reverses():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(90, 8))).assign(site=[0, 1, 2] * 30, ill=[0, 1] * 45)
    assert "relation" not in " ".join(check(pd.concat([table] * 9), "ill", "site").notes)


def test_an_id_that_lists_the_cases_first_is_no_input():
    table = pd.DataFrame({"id": range(100), "x": np.arange(100) % 7, "ill": np.arange(100) < 40})
    problem = read_problem(table, "ill")
    assert problem.unit is None and [column["name"] for column in problem.columns] == ["x"]


def test_a_table_of_images_keeps_patients_and_resized_copies_together(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for i in range(60):
        picture = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
        picture.resize((96, 96)).save(tmp_path / f"{i}.png")
        picture.resize((96, 96)).resize((60, 60)).save(tmp_path / f"{i}.jpg", quality=70)
        rows += [(f"{i}.png", f"p{i // 2}", i // 2 % 2), (f"{i}.jpg", "", i // 2 % 2)]
    pd.DataFrame(rows, columns=["file", "patient", "ill"]).to_csv(tmp_path / "t.csv", index=False)
    compare(tmp_path / "t.csv", tmp_path / "out", "ill", model="scratch", size=8, **TOKEN)
    tested = pd.read_csv(tmp_path / "out" / "held_out.csv").input.str.extract(r"(\d+)\.\w+$")[0]
    assert set((tested.astype(int) // 2).value_counts()) == {4}
    assert json.loads((tmp_path / "out/model/model.json").read_text())["unit_name"] == "patient"
