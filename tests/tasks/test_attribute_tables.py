import numpy as np
import pytest

from unida import InputError
from unida.tasks.attribute_files import MAX_TABLE_BYTES
from unida.tasks.attribute_tables import read_attributes

SOURCE = ["Sea Lion", "zebra"]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return read_attributes(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        "class,water,rayé\nsea+lion,1,0\nzebra,0,1\n",
        "\twater\trayé\r\nSEA_LION\t1.0\t0.0\r\n\t\t\r\nZebra\t0.0\t1.0",
        "My animals;;\n;;\nname;water;rayé;\nsea lion;1,0;0,0;\nzebra;0,0;1,0;\n",
        '"water","rayé"\n"sea lion",TRUE,FALSE\n"zebra",FALSE,TRUE\n',
        ",class,water,rayé\n0,sea lion,yes,no\n1,zebra,No,Yes\n",
        "No.,class,water,rayé\n1,sea lion,1,0\n2,zebra,0,1\n",
        "water,animal,rayé\n1,sea lion,0\n0,zebra,1\n",
        "class,water,rayé\nsea lion,x,\nzebra,,x\n",
        "```csv\nclass,water,rayé\nsea lion,1,0\nzebra,0,1\n```\n",
        "class,water,rayé\nsea lion,100%,0%\nzebra,0%,100%\n",
        "class,water,rayé\nsea lion,1,0\nzebra,0,1\nTotal,1,1\nAverage:,0.5\n",
        "class,water,rayé,Remarks\nsea lion,1,0,barks\nzebra,0,1\n",
        "No.,class,Notes,water,rayé,SUM\n1,sea lion,,1,0,1\n2,zebra,2 seen,0,1,1\nGrand total,,,1,1,2\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_tables_as_spreadsheets_save_them(tmp_path, text, encoding):
    table = read(tmp_path, text, encoding)
    assert table.attributes == ["water", "rayé"]
    assert len(table.classes) == 2
    assert table.scaled(SOURCE)[table.source_rows(SOURCE)].tolist() == [[1, 0], [0, 1]]


def test_awas_files_are_scaled_by_the_sources_rows_alone(tmp_path):
    (tmp_path / "classes.txt").write_text("     1\tsea+lion\n     2\tzebra\n     3\tbat\n")
    (tmp_path / "predicates.txt").write_text("     1\twater\n     2\tstripes\n")
    (tmp_path / "predicate-matrix-continuous.txt").write_text(" 80.0  -1.00\n 20.0  40.0\n 100.0 0.0\n")
    # The source's largest value is 80, and its mean of 40 stands in for the missing one.
    np.testing.assert_allclose(read_attributes(tmp_path).scaled(SOURCE), [[1, 0.5], [0.25, 0.5], [1, 0]])

    (tmp_path / "predicate-matrix-binary.txt").write_text("1 0\n0 1\n0 0\n")
    assert read_attributes(tmp_path).scaled(SOURCE).tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("class,a,b\nsea lion,1,0\nzebras,0,1\n", "no row for zebra. The nearest name there is 'zebras'"),
        ("attribute,sea lion,zebra\na,1,0\nb,0,1\n", "Transpose"),
        ("class,a,b\nsea lion,1,lots\nzebra,0,1\n", "'lots' for sea lion, b"),
        ("class,a,b\nsea lion,1\nzebra,0,1\n", "line 2"),
        ("class,a,a\nsea lion,1,0\nzebra,0,1\n", "more than one column"),
        ("class,a,b\nzebra,1,0\nzebra,0,1\n", "two different rows"),
        ("", "not a"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text).scaled(SOURCE)


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "table.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_attributes(tmp_path / "table.csv")
