"One table, saved in the ways that people save tables, must always read the same."

import numpy as np
import pandas as pd
import pytest

from corr_ood.compare.check import check
from corr_ood.compare.problem import read_problem
from corr_ood.errors import InputError

ROLES = {"target": "disease", "domain": "hospital"}


@pytest.fixture(params=["made up", "heart"])
def table(request, real_data):
    if request.param == "heart":
        return pd.read_csv(real_data("heart/heart.csv")).replace("Switzerland", "Zürich")
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(
        {"age": rng.integers(20, 90, 60), "cost": rng.integers(1, 9**6, 60) / 100}
    )
    return numbers.mask(rng.random((60, 2)) < 0.1).assign(
        hospital=["Zürich", "NA", "007"] * 20,
        sex=rng.choice(["male", "female", None], 60),
        disease=["no", "yes"] * 30,
    )


def csv(table, **options):
    return table.to_csv(index=False, **options)


def shouting(table):
    "Every tenth row in capitals, with stray spaces."
    text = table.astype(object)
    text.iloc[1::10] = text.iloc[1::10].map(lambda v: f" {v.upper()} " if isinstance(v, str) else v)
    return csv(text.rename(columns=lambda name: f" {name.title()}"))


def grouped(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


TEXT_FORMS = {
    "german excel": lambda t: csv(t, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "unicode text": lambda t: csv(t, sep="\t", decimal=",").encode("utf-16"),
    "utf-8 mark": lambda t: csv(t).encode("utf-8-sig"),
    "old mac": lambda t: csv(t, lineterminator="\r").encode(),
    "quoted commas": lambda t: csv(t, decimal=",", quoting=1).encode(),
    "thousands": lambda t: csv(t, sep=";", float_format=grouped).encode(),
    "sep line": lambda t: ("sep=|\n" + csv(t, sep="|")).encode(),
    "titles": lambda t: ("Patients, all\n,,\n\n" + csv(t) + ",,\n\nSource: us\n").encode(),
    "two files joined": lambda t: (csv(t[:20]) + csv(t[20:])).encode(),
    "saved index": lambda t: t.to_csv().encode(),
    "trailing separator": lambda t: csv(t, lineterminator=",\n").encode(),
    "case and spaces": lambda t: shouting(t).encode(),
    **{
        f"gap {gap}": lambda t, gap=gap: csv(t, na_rep=gap).encode()
        for gap in ["NA", "?", "#NV", "null", "-", "None", "n.a.", " "]
    },
}


def assert_same(path, table, **options):
    read, clean = read_problem(path, **ROLES, **options), read_problem(table, **ROLES)
    assert (read.domains, read.classes) == (clean.domains, clean.classes)
    assert [read.domains[i] for i in read.domain] == table.hospital.tolist()
    assert [read.classes[i] for i in read.y] == table.disease.tolist()
    np.testing.assert_array_equal(read.raw, clean.raw)
    np.testing.assert_array_equal(read.raw[:, 0], table.age)


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_forms(table, tmp_path, form):
    (tmp_path / "t.csv").write_bytes(TEXT_FORMS[form](table))
    assert_same(tmp_path / "t.csv", table)


def test_parquet(table, tmp_path):
    table.set_index("hospital").to_parquet(tmp_path / "t.parquet")
    assert_same(tmp_path / "t.parquet", table)


def test_workbooks(table, tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Collected in 1988"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False)
    assert_same(path, table)
    with pd.ExcelWriter(path, mode="a") as book:
        table[:30].to_excel(book, sheet_name="Pilot", index=False)
    with pytest.raises(InputError, match=r"Set sheet.*'Data', 'Pilot'"):
        read_problem(path, **ROLES)
    assert_same(path, table, sheet="Data")


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "no rows"),
        (b"hospital,x,disease\n", "no rows"),
        (b"a,1,no\nb,2,yes\n", "no column 'disease'"),
        (b"hospital,x,X,disease\na,1,2,no\n", "Two columns"),
        (b"hospital;x;disease\na;1.234;no\nb;2;yes\n", "Set decimal"),
        (b"hospital,x,disease\na,1,no\nb,2,no\n", "nothing to predict"),
        (b"hospital,disease\na,no\nb,yes\n", "no usable column"),
        (b'hospital,x,disease\na,"1,no\nb,2,yes\na,3,no\n', "quote"),
        (b"PK\x03\x04 cut short", "workbook"),
        (b"PAR1 cut short", "Cannot read"),
        (bytes(range(256)) * 9, "table"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_problem(tmp_path / "t.csv", **ROLES)


def test_check_notices_the_swiss_cholesterol(real_data):
    notes = check(real_data("heart/heart.csv"), **ROLES).notes
    assert any("'cholesterol' gives away the domain Switzerland: it is 0 " in n for n in notes)
