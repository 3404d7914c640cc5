"""From typed columns to attributes: scales, unknown cells, and later tables."""

import contextlib
import csv
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transzero_jax as tz
from transzero_jax.data.tables import ClassTable, cells

SEEDED = settings(derandomize=True, deadline=None, database=None)
TRAINING = {
    "horse": {"mass": "500 kg", "cover": 90, "mane": "yes", "coat": "brown, black"},
    "tiger": {"mass": "200 kg", "cover": 60, "mane": "no", "coat": "orange, black"},
    "zebra": {"mass": "350 kg", "cover": 10, "mane": "yes", "coat": "white, black"},
    "cow": {"mass": "700 kg", "cover": 35, "mane": "no", "coat": "brown"},
}


def random_columns(rng, count):
    columns = {"class": [f"kind {i}" for i in range(count)]}
    for j in range(rng.integers(1, 4)):
        columns[f"size {j}"] = (np.exp(rng.normal(0, 1 + j, count)) * 20).round(1).clip(0.5, 900).tolist()
        columns[f"size of spots {j}"] = [0, 7, *rng.choice([0, 0, 2, 5], count - 2).tolist()]
        columns[f"flag {j}"] = ["yes", "no", *rng.choice(["yes", "no"], count - 2).tolist()]
        columns[f"colour {j}"] = rng.choice(["red", "blue", "red, green", "dark grey"], count).tolist()
    for column in list(columns.values())[1:]:
        column[rng.integers(2, count)] = "?"
    return columns


def save(rows, path, way):
    if way == "long":
        header, *body = rows
        where = header.index("class")
        values = ([row[where], header[j], row[j]] for row in body for j in range(len(row)) if j != where)
        rows = [["class", "trait", "value"], *values]
    elif way == "transposed":
        rows = sorted(zip(*rows, strict=True), key=lambda row: row[0] != "class")
    if way == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path := path.with_suffix(".xlsx"))
        return path
    separator, encoding = {"german": (";", "cp1252"), "unicode text": ("\t", "utf-16")}.get(way, (",", "utf-8-sig"))
    with path.open("w", encoding=encoding, newline="") as file:
        mark = "," if way == "german" else "."
        csv.writer(file, delimiter=separator).writerows([str(cell).replace(".", mark) for cell in row] for row in rows)
    return path


@settings(SEEDED, max_examples=120)
@given(st.integers(0, 10**6), st.sampled_from(["csv", "german", "unicode text", "xlsx", "long", "transposed"]))
def test_order_units_and_the_way_of_saving_change_nothing(tmp_path_factory, seed, way):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "table.csv"
    columns = random_columns(rng, count := rng.integers(6, 12))
    clean = tz.read_table(save([list(columns), *zip(*columns.values(), strict=True)], path, "csv")).sorted()
    for heading in (heading for heading in columns if heading.startswith("size")):
        factor, units = rng.choice([0.1, 1, 2.54, 1000]).item(), rng.random() < 0.5
        for i, cell in enumerate(columns[heading]):
            if cell != "?":
                with_unit = f"{cell} kg" if rng.random() < 0.5 else f"{cell * 1000:.0f} g"
                columns[heading][i] = with_unit if units else f"{cell * factor:.4f}"
    headings = rng.permutation(list(columns)).tolist()
    rows = [headings, *([columns[heading][i] for heading in headings] for i in rng.permutation(count))]
    table = tz.read_table(save(rows, path, way)).sorted()
    assert (table.names, table.attributes) == (clean.names, clean.attributes)
    np.testing.assert_allclose(table.matrix, clean.matrix, atol=1e-5)


def test_a_rare_amount_is_not_blown_up():
    rows = zip("abcde", (0, 0, 0, 1, 2), (0, 20, 40, 60, 80), (0, 0, 0, 0, 7), strict=True)
    table = tz.read_table({name: dict(zip("xyz", cells, strict=True)) for name, *cells in rows})
    np.testing.assert_allclose(table.matrix.max(0), [0.4, 0.8, 1])


PIECES = [*"0123456789.,-–+~<%$'\" /;()[]=?e\n", "to", "kg", "cm", "ft", "999", "yes", "x", "Mar", "²", "٣", "½", "±"]
CELLS = st.text(max_size=12) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@settings(SEEDED, max_examples=400)
@given(st.lists(CELLS, min_size=1, max_size=3), st.sampled_from([[], ["1", "25.5", "7"], ["yes", "no"], ["3 kg"] * 3]))
def test_any_cells_give_values_or_an_input_error(odd, usual):
    with contextlib.suppress(tz.InputError):
        table = tz.read_table({f"class {i}": {"trait": cell} for i, cell in enumerate(usual + odd)})
        assert np.isfinite(table.matrix).all() and len(table.matrix) == len(usual + odd)
        assert all(isinstance(table.cell(name, "trait"), float | bool | tuple | str | None) for name in table.names)


@pytest.mark.parametrize("piece", ["1", "1,", "1 ", "(", "a, ", "[1]", "1-", " and"])
def test_a_long_cell_sets_off_no_backtracking(piece):
    """It would not end."""
    assert cells.type_of(piece * 30_000 + "!") == "words"
    assert tz.read_table({"a": {"trait": piece * 30_000 + "!"}, "b": {"trait": "red"}}).names == ("a", "b")


def test_unknown_cells_are_estimated_from_the_known_ones():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(120, 3)) @ rng.normal(size=(3, 40))
    rows = {f"class {i}": {f"trait {j}": f"{x:.4f}" for j, x in enumerate(row)} for i, row in enumerate(truth)}
    model = tz.read_table(dict(list(rows.items())[:100]))
    whole = tz.read_table(new := dict(list(rows.items())[100:]), like=model)
    partial = tz.read_table({name: dict(list(row.items())[:10]) for name, row in new.items()}, like=model)
    assert partial.known.sum(1).tolist() == [10] * 20
    np.testing.assert_array_equal(partial.matrix[:, :10], whole.matrix[:, :10])
    error, of_means = (np.abs(guess - whole.matrix)[:, 10:].mean() for guess in (partial.matrix, model.matrix.mean(0)))
    assert error < 0.25 * of_means


def test_a_later_table_is_read_through_the_stored_schema():
    table = tz.read_table(TRAINING)
    about, arrays = table.stored()
    model = ClassTable(table.names, table.attributes, table.values).restored(json.loads(json.dumps(about)), arrays)
    later = tz.read_table({"okapi": {"COAT": "white and brown", "Mass": "450000 g"}}, like=model)
    assert later.attributes == table.attributes and later.cell("okapi", "mass") == 450
    assert later.cell("okapi", "mane") is None and 0 < later.matrix[0, table.attributes.index("mane")] < 1
    known = {name: x for name, x, known in zip(later.attributes, *later.matrix, *later.known, strict=True) if known}
    assert known == {"mass": 0.5, "coat: black": 0, "coat: brown": 1, "coat: orange": 0, "coat: white": 1}
    np.testing.assert_array_equal(tz.read_table(TRAINING, like=model).matrix, table.matrix)
    np.testing.assert_array_equal(model.merged(later).matrix, np.vstack([table.matrix, later.matrix]))
    with pytest.raises(tz.InputError, match="none of the model's columns: 'mass'"):
        tz.read_table({"okapi": {"legs": 4}}, like=model)


def test_a_table_in_percent_serves_a_benchmarks_model():
    rng = np.random.default_rng(0)
    percent = 25 * (rng.random((60, 4)) ** 3 @ rng.random((4, 30)) ** 3)
    unit = percent / np.linalg.norm(percent, axis=1, keepdims=True)
    model = ClassTable(tuple(f"class {i}" for i in range(60)), tuple(f"trait {j}" for j in range(30)), unit)

    def read(values, count):
        rows = (dict(zip(model.attributes[:count], row, strict=False)) for row in values.tolist())
        return tz.read_table(dict(zip(model.names, rows, strict=True)), like=model)

    np.testing.assert_allclose(read(percent, 30).matrix, unit, atol=1e-6)
    np.testing.assert_allclose(read(100 * unit, 10).matrix, read(unit, 10).matrix, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([{"coat": "mauve"}], "'mauve', which the model never saw"),
        ([{"mass": 250_000}], "'mass' is 250000 for 'a' (200 to 700)"),
        ([{"cover": 0.9}, {"cover": 0.2}, {"cover": 0.5}], "far outside the training range"),
        ([{"mane": "yes"}, {"mane": "?"}], "the row of 'b' is empty"),
        ([{"mane": "yes"}, {"mane": "Y"}], "cannot tell them apart: 'a' = 'b'"),
        ([{"mane": "yes", "legs": 4}], "not trained on 'legs'"),
    ],
)
def test_what_is_doubtful_in_a_later_table_is_named(rows, named):
    model = tz.read_table(TRAINING)
    assert any(named in note for note in tz.read_table(dict(zip("abc", rows, strict=False)), like=model).notes)
    assert not tz.read_table(TRAINING, like=model).notes
