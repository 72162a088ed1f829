"""A CSV file gives the same table however it was saved, or an error that names the cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import real_file

from subens_lib import Recipe, SubEnsemble, metrics, models, read_csv

CLEAN = "width,height,kind\n1.5,2,NA\n-3,4e2,007\n5,6,NA\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [f"{i % 17 + 0.5},{'ab'[i % 2]} part,{i % 23 + 0.25}\n" for i in range(300)]


def read(text, **options):
    Path("data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_csv("data.csv", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("\n" + CLEAN.replace("\n5", "\n\n,,\n5") + ",,\n", {}),
        (CLEAN.replace(",", ", "), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (SEMICOLONS, {}),
        (SEMICOLONS, {"decimal": ","}),
        ("sep=;\n" + SEMICOLONS, {}),
        ("sep=,\n" + CLEAN, {}),
        ("My measurements\n" + CLEAN, {}),
        ("My measurements\n" + CLEAN, {"skiprows": 1}),
        ("My measurements\n" + CLEAN, {"header": 1}),
        ("Measurements,,\nRows:,3,\n,,\n" + CLEAN, {}),
        ("Measurements; spring\nExported:,2024-03-01\n\n" + CLEAN, {}),
        (",width,height,kind\n0,1.5,2,NA\n1,-3,4e2,007\n2,5,6,NA\n", {}),
        (",width,height,kind\n0,1.5,2,NA\n1,-3,4e2,007\n2,5,6,NA\n", {"index_col": 0}),
        ("Exported:,2024-01-01,12:30\n" + CLEAN, {}),
        (CLEAN.partition("\n")[2], {"names": ["width", "height", "kind"]}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"compression": "gzip"}),
        (CLEAN.replace(",", "  "), {"sep": r"\s+"}),
        (CLEAN, {"dtype": {"width": "float32", "kind": str}, "keep_default_na": False}),
        (CLEAN, {"dtype": str}),
        (CLEAN + "7,8,?\n", {}),
        (CLEAN + "7,8,-999\n", {"na_values": "-999"}),
        (CLEAN + "3.5,408,Total\n", {"skipfooter": 1}),
        (CLEAN.replace("4e2", '"0,400"'), {"thousands": ","}),
    ],
)
def test_a_csv_as_people_save_it(text, options):
    table = read(text, **options)
    assert table.x.tolist() == [[1.5, 2], [-3, 400], [5, 6]] and table.columns == ["width", "height"]
    assert [table.classes[label] for label in table.y] == ["NA", "007", "NA"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("4e2", "inf"), "row 2 .* 'inf'"),
        (CLEAN.replace("4e2", "oops"), "row 2 of column 'height' .* na_values='oops'"),
        (CLEAN.replace("4e2", '"1,200"'), "thousands=','.*decimal=','"),
        ("a;b\n1,200;x\n3,400;y\n", "'1,200'.*thousands=','.*decimal=','"),
        (CLEAN.replace(",", " "), "sep="),
        ('a,b\n1,"1,234.50"\n2,"2,000.10"\n3,12.5\n', "row 1 .* thousands=','"),
        ("a,b\n1,$1.50\n2,$2.50\n3,$3.10\n", "no currency"),
        ("a,b\n5%,1\n6%,2\n", "'5%'.* unit"),
        ("a,b\n5.5 mm,1\n6 mm,2\n", "'5.5 mm'.* unit"),
        (CLEAN.replace("007", "007,8"), "do not fit"),
        ("1,2,a\n3,4,b\n", "no header"),
        ("".join(ROWS), "no header"),
        ("1.1E+00,2.0E-01,3.5E+00\n" * 3, "no header"),
        ("red,round,yes\nblue,round,no\nred,flat,yes\n", "no header"),
        ("a,,c\n" + "".join(ROWS), "no single line that names every column"),
        ("a,b,c\nmm,text,kg\n" + "".join(ROWS), "row of units"),
        ("".join(f"2024-01-{day + 10} 08:00,{'uv'[day % 2]}\n" for day in range(20)), "no header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("a,b\n", "needs a header and rows"),
        ("", "header"),
    ],
)
def test_a_bad_csv_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize("closing", ['12" pipe', 'pipe of 12"', "no quote"])
@pytest.mark.parametrize("line", [52, 252])
def test_a_stray_quotation_mark_is_refused_by_its_line(closing, line):
    rows = ["a,b,c\n", *ROWS]
    rows[line - 1], rows[line + 30] = '1,"a part,2\n', f"1,{closing},2\n"
    with pytest.raises(ValueError, match=f"line {line} opens a quotation mark"):
        read("".join(rows))


def test_a_cell_may_have_several_lines_and_an_inch_mark():
    table = read("a,b,c\n" + '1,"Le\nMans, France",0.5\n\n2,12" pipe,0.7\n' * 5)
    assert table.columns == ["a", 'b = 12" pipe', "b = Le\nMans, France"]
    assert table.lines.tolist()[:4] == [2, 5, 6, 9] and table[[2, 0]].lines.tolist() == [6, 2]
    assert len(read("a,b\n" + '"Hi Bob,\nthanks, all good\nbye",0.5\n' * 5 + "x,1.5\n")) == 6
    assert read("A title\n\n" + CLEAN).lines.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "last",
    ["Total,,", "{a},,{c}", "{a},Total:,{c}", "{a},all parts,{c}", ",All,{c}\n,Source: us,", "8.3,Total (300),{c}"],
)
def test_a_row_of_totals_is_refused(last):
    sums = read("a,b,c\n" + "".join(ROWS), target="b").frame.sum()
    with pytest.raises(ValueError, match=r"row 301 looks like the totals.*skipfooter="):
        read("a,b,c\n" + "".join(ROWS) + last.format(**sums))


def test_ordinary_last_rows_are_not_totals():
    assert len(read("a,b\n" + "1,part\n2,total\n" * 5)) == 10
    assert len(read("dose,b\n" + "".join(f"{2**power},{power}.5\n" for power in range(14)))) == 14


def test_a_row_of_units_without_a_target_leaves_numbers_as_numbers():
    assert read("a,b,y\nmm,kg,\n" + "0,1,u\n1,2,v\n" * 10).columns == ["a", "b"]


def test_headers_of_years_and_of_column_numbers():
    assert read(
        "land,2019,2020,y\n" + "".join(f"x,{row}" for row in ROWS).replace("a part", "1").replace("b part", "2")
    ).columns[1:] == ["2019", "2020"]
    assert read(pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3))).to_csv()).columns == ["0", "1"]


@pytest.mark.parametrize("labels", ["NA Europe Asia", "Na K Ca", "A B -", "none 1 2", "- attack", "null alt"])
def test_a_class_whose_name_could_mean_empty_is_kept(labels):
    table = read("a,b\n" + "".join(f"1,{label}\n" for label in labels.split()) * 10)
    assert sorted(table.classes) == sorted(labels.split()) and len(table) == 10 * len(table.classes)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Length, cm;Width, cm;y\n1.5;2;a\n3;4;b\n", ["Length, cm", "Width, cm"]),
        ('"Length\n(cm)",Width;x,y\n1.5,2,a\n3,4,b\n', ["Length\n(cm)", "Width;x"]),
        ("Length,Width,y\n1.5,2,a|b\n3,4,b|c\n", ["Length", "Width"]),
    ],
)
def test_the_rows_decide_the_separator(text, columns):
    assert read(text).columns == columns and read(text).x.tolist() == [[1.5, 2], [3, 4]]


def test_what_comes_late_in_a_long_file_counts_too():
    rows = "".join(f"{i},{i % 2},{i}.5\n" for i in range(500))
    assert read(f"a,b,c\n{rows}n/A,1.0,2\n", target="b").classes == ["0", "1"]
    with pytest.raises(ValueError, match="row 501 of column 'c' holds 'oops'"):
        read(f"a,b,c\n{rows}1,1,oops\n")


def test_one_number_is_one_class_however_it_is_spelt():
    table = read("a,b\n1,0\n2,0.0\n3,1\n4,1.0\n5,01\n")
    assert [table.classes[label] for label in table.y] == ["0", "0", "1", "1", "01"]
    assert read("a,b\n1,1.1\n2,1.10\n", dtype={"b": str}).y.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("values", "result"),
    [
        ([0, 1, 2] * 20, "classification"),
        ([-1] * 59 + [1], "classification"),
        (["no", "yes", "?"] * 20, "classification"),
        (range(60), "regression"),
        ([0.5, 1.5, "?"] * 20, "regression"),
        (np.random.default_rng(0).poisson(2, 300), "classes or quantities.*task="),
        (list(range(10, 190, 10)) * 5, "18 different whole numbers"),
        ([7] * 60, "has one value"),
        ([f"id{i}" for i in range(60)], "60 different texts in 60 rows"),
        (pd.to_timedelta(range(60), "h"), "dates or durations"),
    ],
)
def test_the_task_follows_the_target_or_is_asked_for(values, result):
    text = pd.DataFrame({"a": np.arange(len(values)) % 7, "b": values}).to_csv(index=False)
    if result in ("classification", "regression"):
        assert read(text).task == result
    else:
        with pytest.raises(ValueError, match=result):
            read(text)


def test_the_task_and_the_target_can_be_given():
    text = "a,b,c\n1,0.5,10\n2,0.7,9\n3,0.9,30\n"
    assert read(text, task="classification").classes == ["9", "10", "30"]
    assert read(text, task="regression").y.tolist() == [10, 9, 30]
    assert read(text, target="b").task == "regression"
    with pytest.raises(ValueError, match="no column 'd', only 'a'"):
        read(text, target="d")


@pytest.mark.parametrize(("name", "target", "shape"), [("penguins", "species", (344, 14)), ("mpg", "mpg", (398, 14))])
def test_well_known_tables_as_they_are(name, target, shape):
    assert read_csv(real_file(f"tables/{name}.csv"), target).x.shape == shape


@pytest.mark.parametrize("name", ["concrete", "power-plant"])
def test_real_tables(name):
    table = read_csv(real_file(f"tables/{name}.csv"))
    test, train = torch.randperm(len(table.x)).tensor_split([200])
    net = models.mlp(len(table.columns), 1, standardise=table.x[train])
    ensemble = SubEnsemble(net, 2, 3, table.x, task=table.task)
    found = ensemble.fit(table.x[train], table.y[train], recipe=Recipe(10)).predict(table.x[test])
    assert (found.mean - table.y[test]).std() < 0.6 * table.y.std()
    assert metrics.coverage(found.mean, found.variance, table.y[test]) > 0.88
