"""Tables as people keep them: each habit gives the right reading, or a message that names the cause."""

import csv
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from conftest import SHARED

import transzero_jax as tz
from transzero_jax.data.tables import find_class, sheets

MADE, REAL = Path(__file__).parent / "made", SHARED.parent / "inputs/tables"
NAMES = ("horse", "tiger", "zebra", "lion", "cow")
ANIMALS = {
    "striped": [False, True, True, False, False],
    "hooves": [True, False, True, False, True],
    "mane": [True, False, True, True, False],
    "weight": [500, 200, 350, 190, 700],
}
HORNS = {"horns": [False, False, False, False, True]}
# How each file differs from ANIMALS. An ignored column must not be there.
CHANGES = {
    **dict.fromkeys(("id_text_first", "latin_first", "latin_second", "long", "sheet2_counts", "total_row"), {}),
    **dict.fromkeys(("transposed", "units_row", "year"), {}),
    **dict.fromkeys(("NA", "sentinel"), {"weight": [500, None, 350, 190, 700]}),
    **dict.fromkeys(("blank", "dash", "qmark", "variable"), {"striped": [False, None, True, False, False]}),
    **dict.fromkeys(("present", "utf8_ticks", "x_or_blank"), HORNS),
    "multiword": {"wing colour": [("black", "white"), ("brown",), ("black",), ("brown", "white"), ("white",)]},
    "ordinal": {"size": [("large",), ("medium",), ("medium",), ("small",), ("large",)]},
    "words": {"bill": [("hooked",), ("cone",), ("hooked",), ("dagger",), ("cone",)]},
    "ranges": {"length": [13.5, 22.5, 10, 35, 15]},
    "units": {"length": [12, 20, 9, 30, 14]},
    "thousands": {"mass g": [500_000, 200_000, 950, 1200, 700]},
    "sexes": {"mane": [True, False, True, None, False], "weight": [500, 200, 350, 160, 700]},
}
OTHERS = {
    "attribute_called_label": (("wine", "water", "beer"), {"label": [1, 0, 1], "cap": [0, 1, 1], "glass": [1, 0, 1]}),
    "names_and_descriptions": (("horse", "tiger"), {"description": ["a farm animal", "a big cat"]}),
    "merged_header": (
        ("x", "y"),
        {"colour: red": [1, 0], "colour: blue": [0, 1], "size: big": [1, 0], "size: small": [0, 1]},
    ),
    "several_large_columns": (
        NAMES[:3],
        {"a": [0.2, 0.9, 0.7], "b": [0.1, 0.3, 0.9], "weight_g": [5e5, 2e5, 3.5e5], "price": [2400, 30000, 2300]},
    ),
    "species_id": (NAMES[:3], {"a": [1, 0, 1], "b": [0, 1, 1]}),
    "thousands_dot": (
        ("horse", "moose", "elephant", "tiger"),
        {"striped": [0, 0, 0, 1], "weight": [500, 1200, 5400, 200]},
    ),
    "utf8_cyrillic": (("horse", "tiger", "ёж"), {"striped": [0, 1, 1], "hooves": [1, 0, 1], "mane": [1, 0, 1]}),
}
CLEAN = "class,größe,red,flies\nMésange,0.5,0.25,1\nrobin,0.75,1,1\nkiwi,1,0,0\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
BIRDS = ("Mésange", "robin", "kiwi"), {"größe": [0.5, 0.75, 1], "red": [0.25, 1, 0], "flies": [1, 1, 0]}


def cells(table):
    used = [column for column, kind in table.kinds.items() if kind != "ignored"]
    return table.names, {column: [table.cell(name, column) for name in table.names] for column in used}


@pytest.fixture
def read(tmp_path):
    def call(content, **options):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tz.read_table(tmp_path / "table.csv", **options)

    return call


@pytest.mark.parametrize("path", sorted(MADE.iterdir()), ids=lambda path: path.stem)
def test_each_habit_of_spreadsheets(path):
    if path.stem == "uncomputed_formula":
        with pytest.raises(tz.InputError, match=r"row 2 \('x'\), column 'b' is a formula with no value"):
            tz.read_table(path)
    elif path.stem == "all_words":
        table, (header, *rows) = tz.read_table(path), csv.reader(io.StringIO(path.read_text()))
        lists = ((row[0], header[j], row[j].split(", ")) for row in rows for j in range(1, len(header)))
        pairs = {(name, f"{heading}: {word}") for name, heading, words in lists for word in words}
        assert {(table.names[i], table.attributes[j]) for i, j in np.argwhere(table.matrix == 1)} == pairs
    else:
        assert cells(tz.read_table(path)) == (OTHERS.get(path.stem) or (NAMES, ANIMALS | CHANGES[path.stem]))


@pytest.mark.shared
def test_real_tables():
    wide, long = (tz.read_table(REAL / f"{name}.csv") for name in ("breed_traits", "breed_traits_long"))
    assert cells(wide) == cells(long) and len(wide.names) == 195
    assert (wide.cell("French Bulldogs", "Energy Level"), wide.cell("French Bulldogs", "Coat Type")) == (3, ("smooth",))

    table = tz.read_table(REAL / "mushrooms.csv")
    agaric = [table.cell("Fly Agaric", name) for name in ("cap-diameter", "cap-shape", "has-ring", "gill-spacing")]
    assert len(table.names) == 173 and agaric == [15, ("x", "f"), True, None]

    table = tz.read_table(REAL / "plant_traits.xlsx")
    header, *rows = openpyxl.load_workbook(REAL / "plant_traits.xlsx", read_only=True)["traits"].values
    own = [row[header.index("SLA")] for row in rows if "Festuca perennis" in row]
    assert len(own) > 1 and table.cell("Festuca perennis", "SLA") == pytest.approx(np.mean(own))
    assert table.kinds["site"] == "ignored" and "sheet 'traits' is read" in table.notes[0]

    matrix = np.loadtxt(REAL / "awa/predicate-matrix-continuous.txt")
    for path in ("awa", "awa/predicate-matrix-continuous.txt"):
        table = tz.read_table(REAL / path)
        np.testing.assert_array_equal(table.values, np.where(matrix == -1, np.nan, matrix))
        assert (table.names[1], table.attributes[0]) == ("grizzly+bear", "black")
    assert tz.read_table(REAL / "awa/classes.txt").names == table.names

    with pytest.raises(tz.InputError, match=r"'Bulldog'.* the range 12-16.* --column 'Height .*Longev"):
        tz.read_table(REAL / "dog_breeds.xlsx")
    table = tz.read_table(REAL / "dog_breeds.xlsx", columns="Height (in)=number; Longevity (yrs)=number")
    assert (table.cell("Bulldog", "Height (in)"), table.cell("Labrador Retriever", "Longevity")) == (14, 11)
    with pytest.raises(tz.InputError, match="zoo.data has values in row 1, and no header"):
        tz.read_table(REAL / "zoo.data")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        SEMICOLONS.encode("cp1252"),
        "Birds of my garden, 2026\n\n" + CLEAN + "\nSource: my notebook\n",
        "Birds;;;\n;;;\n" + SEMICOLONS + ";;;\n",
        CLEAN.replace("\n", ",,\n\n").replace(",", " ,\xa0"),
        CLEAN.replace("class", ""),
        CLEAN.replace("\n", "\nTotal,2.25,1.25,2\n", 1),
        "|" + CLEAN.replace(",", " | ").replace("\n", "|\n|").replace("\n", "\n|---|---|---|---|\n", 1),
        "class,größe,red,flies\nMésange,50%,25 %,Yes (well)\nrobin,75%,100%,TRUE\nkiwi,100%,0,no*\n",
        'größe,red,Species,flies\n"0,5","0,25",Mésange,1\n"0,75",1,robin,1\n1,0,kiwi,0\n',
        "id,name,größe,red,flies\n1,Mésange,.5,2.5e-1,1\n2,robin,0.75,1,1\n3,kiwi,1,0,0",
    ],
)
def test_ordinary_files_give_the_clean_result(read, content):
    assert cells(read(content)) == BIRDS


@pytest.mark.parametrize(
    ("heading", "column", "expected"),
    [
        ("mass", ["9 g", "11.5 kg", "370–650 g", "1,100 g"], [9, 11500, 510, 1100]),
        ("length (cm)", ["2 m", "13 to 17", "~95", "12 cm (4.7 in)[3]"], [200, 15, 95, 12]),
        ("height", ["5'4\"", "6 ft 1 in", "70 in"], [64, 73, 70]),
        ("price", ["$1", "$1,200", "$20.50"], [1, 1200, 20.5]),
        ("heat", ["-5 to 30 °C", "-20 - -5 °C", "4 ± 1 °C"], [12.5, -12.5, 4]),
        ("mass", ["500", "1.200", "350"], [500, 1200, 350]),
        ("mass", ["0.5", "1.200", "3.25"], [0.5, 1.2, 3.25]),
        ("horns", ["2", "none", "4"], [2, 0, 4]),
        ("mass", ["250", "None", "-9999.00", "40"], [250, None, None, 40]),
        ("heat", ["-1", "-5", "12"], [-1, -5, 12]),
        ("petals", ["4", "5"] * 10 + ["many"], [4, 5] * 10 + [None]),
        ("wings", ["+", "-", "?"], [True, False, None]),
        ("coat", ["Black/White", "black and tan.", "?"], [("black", "white"), ("black", "tan"), None]),
        ("food source", ["fish", "seeds", "fish"], [("fish",), ("seeds",), ("fish",)]),
        ("look", ["A large farm animal with a broad muzzle", ""], ["A large farm animal with a broad muzzle", None]),
        ("Diet-Source", ["Ref_1", "Dunning08", "Ref_1"], None),
        ("named", ["Linnaeus, 1758", "(Gray, 1821)", "Linnaeus, 1758"], None),
        ("References", ["543;890", "543", "12"], None),
        ("Avibase.ID1", ["AV-1F", "AV-2C", "AV-9A"], None),
    ],
)
def test_a_column(heading, column, expected):
    table = tz.read_table({f"class {i}": {heading: cell} for i, cell in enumerate(column)})
    assert cells(table)[1].get(heading) == expected


def test_what_settles_a_shape(read):
    square = ",horse,tiger\nweight,500,200\nlegs,4,4\n"
    for table in (read(square, classes=["Tiger"]), read(square, layout="columns")):
        assert cells(table) == (("horse", "tiger"), {"weight": [500, 200], "legs": [4, 4]})
    backwards = "Notes,hen,cow,eel,class\nchecked,yes,no,no,wings\n,2,4,0,legs\n"
    assert cells(read(backwards)) == (("hen", "cow", "eel"), {"wings": [1, 0, 0], "legs": [2, 4, 0]})
    sloppy = "class,trait,value\nhen,legs,2\nHen,wings,2\ncow,Legs.,4\n"
    assert cells(read(sloppy)) == (("hen", "cow"), {"legs": [2, 4], "wings": [2, None]})
    both = "class,Latin name,legs\ncow,Bos taurus,4\nhen,Gallus gallus,2\n"
    for table in (read(both, classes=["bos_taurus"]), read(both, columns="latin name=class")):
        assert table.names == ("Bos taurus", "Gallus gallus")
    assert read(both, columns={"legs": "words"}).attributes == ("legs: 2", "legs: 4")
    assert read("Genus,Species,g\nParus,major,18\nPicoides,major,80\n").names == ("Parus major", "Picoides major")
    crossed = "a,b,c\ncow,coat,brown\ncow,eye,black\nhen,coat,red\nhen,eye,amber\n"
    with pytest.raises(tz.InputError, match="--layout long"):
        read(crossed)
    assert read(crossed, layout="long").cell("hen", "eye") == ("amber",)


def test_workbooks_and_a_programs_tables(tmp_path):
    import pandas as pd

    book = openpyxl.Workbook()
    book.active.append(["These are notes"])
    sheet = book.create_sheet("birds")
    rows = [["Mésange", 0.5, 0.25, True], ["robin", "0,75", 1, "yes"], [], ["kiwi", 1, 0, False]]
    for row in [["My birds"], [], ["class", *BIRDS[1]], *rows]:
        sheet.append([None, *row])
    book.save(tmp_path / "table.XLSX")
    frame = pd.DataFrame(BIRDS[1], BIRDS[0])
    for source in (tmp_path / "table.XLSX", frame, frame.reset_index(names="bird"), frame.to_dict("index")):
        assert cells(tz.read_table(source)) == BIRDS
    book.copy_worksheet(sheet)["C4"] = 9
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(tz.InputError, match="tables on sheets 'birds', 'birds Copy'. Choose one with --sheet"):
        tz.read_table(tmp_path / "two.xlsx")
    assert tz.read_table(tmp_path / "two.xlsx", sheet="birds copy").cell("Mésange", "größe") == 9


def test_cubs_bare_matrix_finds_its_names(tmp_path):
    (folder := tmp_path / "CUB_200_2011/attributes").mkdir(parents=True)
    (folder / "class_attribute_labels_continuous.txt").write_text("0.0 2.5 40\n7.25 0.0 10\n")
    (folder.parent / "classes.txt").write_text("1 001.Albatross\n2 002.Auklet\n")
    (tmp_path / "attributes.txt").write_text("1 has_bill::long\n2 has_bill::short\n3 has_size::large_(16_-_32_in)\n")
    table = tz.read_table(folder.parent)
    assert table.cell("auklet", "has_bill::long") == 7.25 and table.values.shape == (2, 3)


def test_an_open_document_sheet(tmp_path):
    cell = "<table:table-cell office:value-type='string' office:string-value='{}'/>".format
    rows = (map(cell, line.split(",")) for line in CLEAN.split())
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "table.ods", "w") as zipped:
        zipped.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        zipped.writestr("META-INF/manifest.xml", "<manifest/>")
        zipped.writestr("content.xml", f"<document><table:table table:name='a'>{body}</table:table></document>")
    assert cells(tz.read_table(tmp_path / "table.ods")) == BIRDS


@pytest.mark.parametrize("text", ["mint\nPlum\n", "\ufeffClass\r\n\r\n mint \r\nPlum\r\nMINT", "1\tmint\n2\tPlum"])
def test_a_list_of_names(read, text):
    assert cells(read(text)) == (("mint", "Plum"), {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.75", "big"), r"row 3 \('robin'\), column 'größe' is 'big', among numbers"),
        (CLEAN.replace("0.75", "0,75"), "row 3 .* under no heading"),
        (CLEAN.replace("0.75", "75%"), "among percentages"),
        (CLEAN.replace("0.75", "12-Mar"), "a date, which a spreadsheet may have made of the range 3-12"),
        (CLEAN.replace("flies", "RED"), "two columns headed 'RED'"),
        (CLEAN.replace("robin", ""), "row 3 has no class name"),
        (CLEAN.replace("robin", '"robin'), "quote in row 3 is not closed"),
        ("class\tmass\na\t1.200\nb\t1,300\n", "may be thousands or a fraction"),
        ("class,mass\na,5 kg\nb,7 kg\nc,2 cm\n", "in a column of kg"),
        (CLEAN.partition("\n")[2], "no header"),
        (CLEAN.partition("\n")[0], "holds no table"),
        ("", "holds no table"),
        ("1 0 1\n0 1 1\n", "has numbers but no names"),
        ("a" + ",1" * sheets.MAX_COLUMNS, "over 5,000 columns"),
        ("a\n" * (sheets.MAX_ROWS + 1), "over 500,000 rows"),
    ],
    ids=lambda value: value[-24:],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(tz.InputError, match=f"table.csv.*{message}"):
        read(content)


def test_a_workbook_past_the_limits_is_refused_unread(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "far"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(tz.InputError, match="over 500,000 rows"):
        tz.read_table(tmp_path / "far.xlsx")
    monkeypatch.setattr(sheets, "MAX_BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "far.xlsx", "a", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("xl/padding.xml", bytes(400_000))
    with pytest.raises(tz.InputError, match="bytes once unpacked"):
        tz.read_table(tmp_path / "far.xlsx")


def test_class_names_match_loosely():
    folders = ["blue_JAY", "Me\u0301sange", "007.Kiwi", "wren", "crow", "grizzly bear"]
    assert find_class(folders, ["Mésange", "Blue jay", "kiwi", "012.Wren", "grizzly+bear"]) == [1, 0, 2, 3, None, 4]
