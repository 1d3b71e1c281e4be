"One table, saved in the ways that people save tables, must always read the same."

import argparse
import gzip
import io
import json
import shlex
import shutil
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl import Workbook

from corr_ood.cli import main
from corr_ood.compare.check import check
from corr_ood.compare.problem import read_problem
from corr_ood.compare.read.examples import read_like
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
    "gzip": lambda t: gzip.compress(csv(t).encode()),
    "write.table": lambda t: t.to_csv(sep=" ", index_label=False, quoting=2, na_rep="NA").encode(),
    "write.table, tabs": lambda t: t.to_csv(sep="\t", index_label=False).encode(),
    "a line of totals": lambda t: (
        csv(t) + ",".join(["Total"] + ["9"] * (t.shape[1] - 1))
    ).encode(),
    "utf-16, unmarked": lambda t: csv(t).encode("utf-16-le"),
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
        (gzip.compress(b"hospital,x,disease" * 99)[:-9], "complete"),
        (gzip.compress(b"hospital")[:10] + b"\xff" * 40, "compression is damaged"),
        (b"<html><table><tr><td>hospital", "HTML"),
        (b",".join(b"x%d" % i for i in range(10_001)), "10,001 columns, and the limit is 10,000"),
        (bytes(range(256)) * 9, "table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_problem(tmp_path / "t.csv", **ROLES)


def test_check_notices_the_swiss_cholesterol(real_data):
    notes = check(real_data("heart/heart.csv"), **ROLES).notes
    assert any("'cholesterol' gives away the hospital Switzerland: it is 0 " in n for n in notes)


def with_column(tmp_path, cells, **options):
    "The problem of a CSV whose only input, x, has these cells."
    labels = np.arange(len(cells))
    pd.DataFrame({"hospital": labels % 3, "x": cells, "disease": labels % 2}).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    return read_problem(path, **ROLES, **options)


def said(problem):
    return " ".join(problem.notes)


def workbook(path, rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize(
    "encoding, names",
    [
        ("cp1252", ["Genève", "Liège", "São Paulo", "Tromsø"]),
        *(("cp1252", [name]) for name in ["Århus", "café", "£5", "Zürich", "O’Neil", "5 °C"]),
        ("cp1251", ["Казань", "Москва", "Новосибирск"]),
        ("cp932", ["東京大学病院", "さくらクリニック"]),
        ("gbk", ["上海第一人民医院", "北京协和医院"]),
        ("cp949", ["부산대학교병원", "서울대학교병원"]),
    ],
)
def test_a_code_page_is_found_among_many_numbers(tmp_path, encoding, names):
    sites = ["Oslo"] * 3000 + names * 4
    rows = (f"{site},{i / 7},{i % 2}\n" for i, site in enumerate(sites))
    (path := tmp_path / "t.csv").write_bytes(
        f"hospital,x,disease\n{''.join(rows)}".encode(encoding)
    )
    problem = read_problem(path, **ROLES)
    assert set(problem.domains) == set(sites) and "not UTF-8" in said(problem)
    assert f"which gives {names[0]!r}" in said(problem)


def test_a_code_page_that_is_mistaken_shows_and_can_be_set(tmp_path):
    rows = "hospital,x,disease\n" + "Oslo,1,no\n" * 50 + "{0},2,yes\n" * 4
    (path := tmp_path / "t.csv").write_bytes(rows.format("µg").encode("cp1252"))
    problem = read_problem(path, **ROLES)
    assert f"which gives {max(problem.domains)!r}. If that looks wrong" in said(problem)
    assert "µg" in read_problem(path, encoding="cp1252", **ROLES).domains
    path.write_bytes(rows.format("髙橋病院とさくらクリニック").encode("cp932"))
    with pytest.raises(InputError, match="set encoding"):
        read_problem(path, **ROLES)


def test_a_zip_of_several_tables_asks_which(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        for name, x in [("all/2023.csv", 1), ("all/2024.csv", 2), ("__MACOSX/._2023.csv", 3)]:
            archive.writestr(name, f"hospital,x,disease\na,{x},no\nb,{x},yes\n")
    with pytest.raises(InputError, match=r"sheet.*'all/2023.csv', 'all/2024.csv'\]"):
        read_problem(path, **ROLES)
    assert read_problem(path, **ROLES, sheet="2024.csv").raw.tolist() == [[2], [2]]


def test_marks_among_numbers_never_make_categories_in_silence(tmp_path):
    numbers = [f"{i}.5" for i in range(20)]
    limits = with_column(tmp_path, numbers + ["<0.2"] * 20)
    assert limits.raw[-1, 0] == np.float32(0.2) and "'<0.2'" in said(limits)
    assert np.isnan(with_column(tmp_path, numbers + [".a", ".z"] * 10).raw[20:]).all()
    with pytest.raises(InputError, match="row 22 has 'ND'.*missing"):
        with_column(tmp_path, numbers + ["ND"] * 20)
    assert np.isnan(with_column(tmp_path, numbers + ["ND"] * 20, missing="ND").raw[20:]).all()
    assert "categories, because row 4 has '3+'" in said(with_column(tmp_path, ["1", "2", "3+"] * 9))
    assert "may hold dates" in said(with_column(tmp_path, range(45292, 45322)))
    coded = with_column(tmp_path, [*numbers, "-99"])
    assert np.isnan(coded.raw[:, 0]).tolist() == [False] * 20 + [True] and "-99 lies" in said(coded)


def test_an_outcome_that_r_left_out_is_no_class(tmp_path):
    table = pd.DataFrame({"x": range(30), "ill": ["no", "yes", None] * 10})
    table.to_csv(path := tmp_path / "r.csv", index=False, na_rep="NA")
    problem = read_problem(path, "ill")
    assert (problem.classes, len(problem.y)) == (["no", "yes"], 20)


def test_percentages_agree_between_a_workbook_and_its_csv(tmp_path):
    shares = np.arange(30, 70) / 100
    rows = [[i % 3, share, i % 2] for i, share in enumerate(shares)]
    workbook(tmp_path / "t.xlsx", [["hospital", "x", "disease"], *rows])
    typed = read_problem(tmp_path / "t.xlsx", **ROLES)
    shown = with_column(tmp_path, [f"{share:.0%}" for share in shares])
    assert typed.raw[:, 0].tolist() == shown.raw[:, 0].tolist() == np.float32(shares).tolist()
    assert read_like(tmp_path / "t.csv", typed.columns, version=1).raw[0, 0] == 30


def test_merged_cells_are_repeated_except_for_a_version_1_model(tmp_path):
    rows = [["ab"[i // 2], i // 2 + 5, i % 2] for i in range(4)]
    book = workbook(path := tmp_path / "t.xlsx", [["hospital", "x", "disease"], *rows])
    for cells in ("A2:A3", "A4:A5", "B2:B3"):
        book.active.merge_cells(cells)
    book.active["Z1048576"] = "x"
    book.save(path)
    problem = read_problem(path, **ROLES)
    assert (problem.domain.tolist(), problem.raw[:, 0].tolist()) == ([0, 0, 1, 1], [5, 5, 6, 6])
    assert "Z1048576" in said(problem)
    with pytest.warns(UserWarning):
        as_trained = read_like(path, problem.columns, version=1).raw[:, 0]
    np.testing.assert_array_equal(as_trained, [5, np.nan, 6, 6])


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("names", [["x"], ["x", "y", "z"]])
def test_a_row_of_gaps_keeps_its_place(tmp_path, ending, names):
    values = [np.nan, 1, np.nan, 3]
    frame, path = pd.DataFrame(dict.fromkeys(names, values)), tmp_path / f"t.{ending}"
    getattr(frame, f"to_{ending.replace('xlsx', 'excel')}")(path, index=False)
    with pytest.warns(UserWarning, match="2 row.s. have no value"):
        read = read_like(path, [{"name": "x", "levels": None}], version=2)
    assert read.names == [1, 2, 3, 4]
    np.testing.assert_array_equal(read.raw[:, 0], values)


def test_only_values_that_float32_would_merge_get_an_offset(tmp_path):
    seconds = 1_700_000_000 + np.arange(90)
    times = with_column(tmp_path, seconds)
    assert (times.raw[:, 0].astype(float) + times.columns[0]["offset"] == seconds).all()
    latitudes = np.random.default_rng(0).uniform(45, 46, 3000).round(6)
    assert with_column(tmp_path, latitudes).columns == [{"name": "x", "levels": None}]


def test_similar_column_names_do_not_stand_in_for_each_other():
    table = pd.DataFrame({"race___1": [0, 1], "race____1": [1, 0], "disease": ["no", "yes"]})
    problem = read_problem(table, "disease")
    assert problem.raw.tolist() == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match="no column 'race____1'"):
        read_like(table[["race___1"]], problem.columns, version=2)


@pytest.mark.parametrize("seed", range(3))
def test_any_shape_gives_the_numbers_that_were_written(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("corr_ood.compare.read.columns._BLOCK", 500)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=[(4, 300), (70, 30), (1200, 2)][seed]) * 10.0 ** rng.integers(-3, 6)
    x[1:][rng.random(x[1:].shape) < 0.1] = np.nan
    table = pd.DataFrame(x).add_prefix("long_name_" * 50).assign(y=np.arange(len(x)) % 2)
    table.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    np.testing.assert_array_equal(read_problem(tmp_path / "t.csv", "y").raw, np.float32(x))


def test_one_file_per_site_matches_columns_loosely(tmp_path):
    (tmp_path / "a.csv").write_text("Age,ill\n30,no\n40,yes\n")
    frame = pd.DataFrame({"ILL": ["yes"], "age": [50.5], "dose": [2]})
    problem = read_problem({"a": tmp_path / "a.csv", "b": frame}, "ill")
    np.testing.assert_array_equal(problem.raw, [[30, np.nan], [40, np.nan], [50.5, 2]])
    assert "'dose' is absent from a" in said(problem)


def test_attribute_unit_and_order():
    table = pd.DataFrame(
        {
            "month": ["10", "9", "2"] * 2,
            "sex": [*"fmfmf", None],
            "patient": ["p1", "P1", "", "", "p2", "p2"],
            "x": range(6),
            "ill": [0, 1] * 3,
        }
    )
    problem = read_problem(table, "ill", "month", attribute="sex", unit="patient", ordered=True)
    assert (problem.domains, problem.domain.tolist()) == (["2", "9", "10"], [2, 1, 0, 2, 1])
    assert [problem.attributes[i] for i in problem.attribute] == list("fmfmf")
    assert pd.factorize(problem.unit)[0].tolist() == [0, 0, 1, 2, 3]
    assert [column["name"] for column in problem.columns] == ["x"]
    assert (problem.target_name, problem.unit_name) == ("ill", "patient")
    assert problem.subset(np.array([0, 1])).domains == ["9", "10"]
    stages = pd.Categorical(["pre", "post"] * 3, ["pre", "post"], ordered=True)
    assert read_problem(table, "ill", stages, ordered=True).domains == ["pre", "post"]
    assert read_problem(table, "ill", attribute="sex").domains == ["all"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"sheet": "Data"}, "sheet is for a workbook"),
        ({"layout": "domain/class"}, "layout is for a folder"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
        ({"decimal": ";"}, "decimal must be"),
        ({"unit": "disease"}, "Set target"),
    ],
)
def test_nonsense_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        with_column(tmp_path, range(9), **options)


def test_unused_options_earn_a_note():
    options = {"encoding": "cp1250", "pixel_range": (0, 9), "categorical": "class"}
    problem = read_problem(np.eye(4), [0, 1, 0, 1], **options)
    assert all(f"{name} has no effect" in said(problem) for name in options)


def test_names_survive_a_windows_code_page(tmp_path, monkeypatch):
    released = Path(__file__).with_name("released") / "format-1"
    shutil.copytree(released / "model", tmp_path / "model")
    about = json.loads((tmp_path / "model/model.json").read_bytes())
    names = ["≥65\r歳", "a,\nb", "c"][: len(about["classes"])]
    (tmp_path / "model/model.json").write_text(json.dumps(about | {"classes": names}))
    table = pd.read_csv(released / "study.csv").replace("north", "北京")
    table.to_csv(tmp_path / "t.csv", index=False)

    def printed(*args):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
        assert main(list(map(str, args))) == 0
        return sys.stdout.buffer.getvalue()

    assert "北京".encode() in printed("check", tmp_path / "t.csv", "--target=ill", "--domain=site")
    predictions = pd.read_csv(
        io.BytesIO(printed("predict", tmp_path / "model", tmp_path / "t.csv"))
    )
    assert len(predictions) == len(table) and set(predictions.prediction) <= set(names)
    assert list(predictions.columns[2:]) == [f"p_{name}" for name in names]


@pytest.mark.parametrize("cell", ["\x1b[31mhigh\x1b(B\x1b[m", "ü", "·", "≥½★", "Ł"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_unicode_is_never_taken_for_a_code_page(tmp_path, cell, encoding):
    (path := tmp_path / "t.csv").write_text(f"hospital,x,disease\n{cell},1,no\nb,2,yes", encoding)
    problem = read_problem(path, **ROLES)
    assert (set(problem.domains), problem.notes) == ({cell, "b"}, [])


@pytest.mark.parametrize("source", ["file", "frame"])
def test_a_table_has_one_decimal_mark(tmp_path, source):
    table = pd.DataFrame({"bmi": np.arange(120) / 4, "disease": [0, 1] * 60})
    table["ticked"], table["dose"] = ["2", "2,5", "1,4"] * 40, [f"{i % 60},5" for i in range(120)]
    table.to_csv(path := tmp_path / "t.csv", index=False)
    problem = read_problem(path if source == "file" else table, "disease")
    assert [column["levels"] for column in problem.columns] == [None, ["1,4", "2", "2,5"], None]
    assert problem.raw[3, 2] == 3.5 and "'ticked'" in said(problem) and "'dose'" in said(problem)
    assert read_problem(path, "disease", decimal=",").raw[1].tolist() == [0.25, 2.5, 1.5]


@pytest.mark.parametrize(
    "more",
    [
        "Where were you seen?,Your age?,Your weight?,Are you ill?\nid:1,id:2,id:3,id:4\n",
        ",years,kg,\n",
        "string,integer,float,string\n",
    ],
)
def test_rows_that_describe_the_columns_are_more_header(tmp_path, more):
    body = "".join(f"{'ab'[i % 2]},{i},{i}.5,{['no', 'yes'][i > 9]}\n" for i in range(30))
    (path := tmp_path / "t.csv").write_text(f"hospital,age,weight,disease\n{more}{body}")
    problem = read_problem(path, **ROLES)
    assert (problem.classes, problem.domains) == (["no", "yes"], ["a", "b"])
    assert problem.raw[:, 0].tolist() == list(range(30)) and "more header" in said(problem)
    with pytest.warns(UserWarning, match="more header"):
        assert read_like(path, problem.columns, version=3).names == problem.places.tolist()


@pytest.mark.parametrize("first", ["NA,?,c", "<1,<2,c", "ND,ND,c"])
def test_an_odd_first_record_is_no_header(tmp_path, first):
    (path := tmp_path / "t.csv").write_text(f"x,y,ward\n{first}\n" + "1,2,a\n" * 9)
    problem = read_problem(path, [0, 1] * 5, missing="ND")
    assert problem.places.tolist() == list(range(1, 11))


def test_places_count_the_rows_as_predict_does(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y,ill\n1,1,no\n,,\n\n3,3,\n4,4,yes\n,,\n")
    problem = read_problem(path, "ill")
    with pytest.warns(UserWarning):
        new = read_like(path, problem.columns, version=3)
    assert problem.places.tolist() == [1, 4] and new.names == [1, 2, 3, 4]
    np.testing.assert_array_equal(new.raw[problem.places - 1], problem.raw)


def test_every_pandas_type_means_what_it_holds():
    hours = pd.to_timedelta([1, 36, None, 2], unit="h")
    seconds, text = [3600, 129_600, np.nan, 7200], [b"Z\xc3\xbcrich", b"Bern ", None, b"Bern"]
    numbers = {
        "duration": hours,
        "arrow duration": pd.array(hours, pd.ArrowDtype(pa.duration("s"))),
        "python duration": pd.Series(hours.to_pytimedelta(), dtype=object),
        "category": pd.Categorical(hours),
        "nullable": pd.array(seconds, "Int64"),
        "sparse": pd.arrays.SparseArray(seconds),
        "decimal": [Decimal(3600), Decimal("129600.0"), None, Decimal(7200)],
        "digits as bytes": [b"3600", b"129600", b"", b"7200"],
    }
    texts = {"bytes": text, "arrow bytes": pd.array(text, pd.ArrowDtype(pa.binary()))}
    table = pd.DataFrame(numbers | texts | {"complex": [1j, 2, 3, 4]})
    problem = read_problem(table, np.array([b"N", b"Y"] * 2))
    np.testing.assert_array_equal(problem.raw.T, [seconds] * 8 + [[1, 0, np.nan, 0]] * 2)
    assert (problem.classes, problem.columns[-1]["levels"]) == (["N", "Y"], ["bern", "zürich"])
    assert "'complex' is left out" in said(problem)
    as_printed = [{"name": "duration", "levels": ["0 days 01:00:00", "1 days 12:00:00"]}]
    assert read_like(table[:2], as_printed, version=2).raw.tolist() == [[0], [1]]


def labelled_few(looks, **options):
    table = pd.DataFrame({"x": range(100), "ill": [0, 1] * 50})
    table["look"] = [*looks, *[None] * (100 - len(looks))]
    return read_problem(table, "ill", attribute="look", **options)


def test_rows_without_an_attribute_are_kept_on_request():
    problem = labelled_few("ab" * 5 + "c", guess_attribute=True)
    assert problem.attribute.tolist() == [0, 1] * 5 + [2] + [-1] * 89
    assert problem.attributes == ["a", "b", "c"] and check(problem).notes
    assert len((few := labelled_few("ab" * 5)).y) == 10 and "guess_attribute" in said(few)


@pytest.mark.parametrize(
    "looks, guess, message",
    [
        ("", True, "0 of 100 rows.*too few"),
        ("", False, "0 of 100 rows.*guess_attribute"),
        ("a" * 30, True, "all of them 'a'.*two values"),
        ("a" * 30 + "b", True, "too few"),
    ],
)
def test_too_few_labels_name_their_cause(looks, guess, message):
    with pytest.raises(InputError, match=message):
        labelled_few(looks, guess_attribute=guess)


@pytest.mark.parametrize("name", ["My Key", "-k", "$(whoami)'s"])
def test_a_suggested_flag_survives_a_shell(name):
    rng, who = np.random.default_rng(0), np.arange(120) // 3
    table = pd.DataFrame(np.c_[rng.normal(size=(40, 2))[who], rng.normal(size=(120, 2))])
    table = table.assign(**{name: who}, y=[0, 1] * 60)  # it fixes too few columns to be sure
    (note,) = (note for note in check(table, "y").notes if "--unit" in note)
    parser = argparse.ArgumentParser()
    parser.add_argument("--unit")
    flag = note[note.index("--unit") : note.rindex(")")]
    assert parser.parse_args(shlex.split(flag)).unit == name


def test_many_reversing_columns_are_named():
    rng = np.random.default_rng(1)
    site, y = np.arange(1600) % 16, rng.integers(2, size=1600)
    signs = rng.permuted(np.tile([[1], [-1]], (8, 9)), axis=0)[site]
    notes = check(rng.normal(signs * (2 * y[:, None] - 1)), y, site).notes
    assert sum("reverses its relation" in note for note in notes) >= 5
    assert not any("saved model" in note for note in notes)
