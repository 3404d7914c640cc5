import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transzero_jax as tz
from transzero_jax.data.tables import cells
from transzero_jax.data.tables.table import column_units, find_class, read_table

CLEAN = "class,größe,red,flies\nMésange,0.5,0.25,1\nrobin,0.75,1,1\nkiwi,1,0,0\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[0.5, 0.25, 1], [0.75, 1, 1], [1, 0, 0]]
ATTRIBUTES = ("größe", "red", "flies")


def read(folder, content, attributes=None):
    (folder / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / "table.csv", attributes)


def assert_clean(table):
    assert table.names == ("Mésange", "robin", "kiwi") and table.attributes == ATTRIBUTES
    np.testing.assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        SEMICOLONS.encode("cp1252"),
        "Birds of my garden, 2026\n\n" + CLEAN,
        "Birds;;;\n;;;\n" + SEMICOLONS + ";;;\n",
        CLEAN.replace("\n", ",,\n\n").replace(",", " ,\xa0"),
        CLEAN.replace("class", ""),
        CLEAN.replace("\n", ",seen twice\n").replace("seen twice", "Notes", 1),
        "class,größe,red,flies\nMésange,50%,25 %,Yes\nrobin,75%,100%,TRUE\nkiwi,100%,0,no\n",
        'größe,red,Species,flies\n"0,5","0,25",Mésange,1\n"0,75",1,robin,1\n1,0,kiwi,0\n',
        "id,name,größe,red,flies\n1,Mésange,.5,2.5e-1,1\n2,robin,0.75,1,1\n3,kiwi,1,0,0",
    ],
)
def test_ordinary_files_give_the_clean_result(tmp_path, content):
    assert_clean(read(tmp_path, content))


def test_workbooks_and_mappings(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["These are notes"])
    sheet = book.create_sheet("data")
    rows = [["Mésange", 0.5, 0.25, True], ["robin", "0,75", 1, "yes"], [], ["kiwi", 1, 0, False]]
    for row in [["My birds"], [], ["class", *ATTRIBUTES], *rows]:
        sheet.append([None, *row])
    book.save(tmp_path / "table.XLSX")
    assert_clean(table := read_table(tmp_path / "table.XLSX"))
    assert_clean(read_table(table))
    assert_clean(
        read_table({n: dict(zip(ATTRIBUTES, v, strict=True)) for n, v in zip(table.names, VALUES, strict=True)})
    )
    book.copy_worksheet(sheet)
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(tz.InputError, match="tables on sheets 'data' and 'data Copy'"):
        read_table(tmp_path / "two.xlsx")


def test_columns_are_matched_by_name(tmp_path):
    table = read(tmp_path, "Wing_Bars,notes,class,RED\n1,shy,スズメ,0.5\n", ["red", "wing bars"])
    assert table.names == ("スズメ",) and table.values.tolist() == [[0.5, 1]]
    with pytest.raises(tz.InputError, match="table.csv has no column 'blue'"):
        read(tmp_path, CLEAN, ["red", "blue"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.75", ""), r"row 3 \('robin'\), column 'größe' is empty"),
        (CLEAN.replace("0.5,0.25,1", ",,"), r"row 2 \('Mésange'\), column 'größe' is empty"),
        (CLEAN.replace("0.5,0.25,1", "big,some,often"), r"row 2 \('Mésange'\), column 'größe' is 'big'"),
        (CLEAN.replace("1,0,0", "1,0"), r"row 4 \('kiwi'\), column 'flies' is empty"),
        (CLEAN.replace("0.75", "NaN"), "row 3 .* is 'NaN'"),
        (CLEAN.replace("0.75", "0,75"), "column 5 has no heading"),
        (CLEAN.replace("0.75", '"1,200"'), "may be thousands or a fraction"),
        (CLEAN.replace("0.75", "75%"), "among percentages"),
        (CLEAN + "Robin ,1,1,1\n", "rows 3 and 5 have the same class name"),
        (CLEAN.replace("flies", "RED"), "columns 3 and 4 have the same heading"),
        (CLEAN.replace("robin", ""), "row 3 has no class name"),
        (CLEAN.partition("\n")[2], "no header"),
        (CLEAN.partition("\n")[0], "holds no table"),
        ("", "holds no table"),
        ("a" + ",1" * cells.MAX_COLUMNS, "over 5,000 columns"),
        ("a,1,1\n" * (cells.MAX_ROWS + 1), "over 50,000 rows"),
    ],
    ids=lambda value: value[-24:],
)
def test_faults_are_named_and_never_read_as_zero(tmp_path, content, message):
    with pytest.raises(tz.InputError, match=f"table.csv.*{message}"):
        read(tmp_path, content)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(0, 10**6), st.sampled_from([",", ";", "\t"]), st.booleans())
def test_random_tables_come_back(tmp_path_factory, seed, separator, commas):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=rng.integers(2, 6, 2)).round(rng.integers(3))
    rows = [["class", *(f"a{j}" for j in range(values.shape[1]))]] + [
        [f"c{i}", *map(str, v)] for i, v in enumerate(values)
    ]
    order = rng.permutation(len(rows[0]))
    text = "\n".join(separator.join(row[j] for j in order) for row in rows)
    text = text.replace(".", ",") if commas and separator != "," else text
    np.testing.assert_allclose(read(tmp_path_factory.getbasetemp(), text, rows[0][1:]).values, values, rtol=1e-6)


def test_class_names_match_loosely():
    folders = ["blue_JAY", "Me\u0301sange", "007.Kiwi", "wren", "crow"]
    assert find_class(folders, ["Mésange", "Blue jay", "kiwi", "012.Wren"]) == [1, 0, 2, 3, None]


def test_only_columns_in_other_units_are_rescaled():
    assert column_units(np.array([[1, 0, 0.5, 20], [0, 1, 0.2, 800]])).tolist() == [1, 1, 1, 800]
    assert column_units(np.array([[90, 2, 55, 0.5], [10, 1, 80, 0.1]])).tolist() == [1, 1, 1, 1]
