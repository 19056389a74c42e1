from typing import NamedTuple

import pytest

from unida import InputError
from unida.domains.opening import find_domain
from unida.extract.files.tables import guard, read_table, write_csv
from unida.extract.inputs.label_file import MAX_LIST_BYTES

PATHS = ["big cat/a 1.jpg", "café/b.JPG"]
NAMES = ["big cat", "café"]


class Listed(NamedTuple):
    paths: list[str]
    labels: list[str]


@pytest.fixture
def read(tmp_path):
    """Gives a function that reads a text as a list of the images at `PATHS`."""
    for path in PATHS:
        (tmp_path / "root" / path).parent.mkdir(parents=True)
        (tmp_path / "root" / path).touch()

    def listed(text, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        images = find_domain(tmp_path / "list.txt", tmp_path / "root")
        return Listed(images.paths, images.labels)

    return listed


@pytest.mark.parametrize(
    "text",
    [
        "big cat/a 1.jpg 0\ncafé/b.JPG 1\n",
        "\r\nbig cat\\a 1.jpg 0\r\n\r\ncafé\\b.JPG\t1",
        "data/Office/big cat/a 1.jpg 10\ndata/Office/café/b.JPG 10\n",
        "My images\n./big cat/a 1.jpg big cat\n./café/b.JPG café\n",
        "path,label\nbig cat/a 1.jpg,big cat\ncafé/b.JPG,café\n",
        "big cat/A 1.JPG 0\ncafé/b.jpg 1\n",
        "big cat,big cat/a 1.jpg\ncafé, café/b.JPG\n",
        "0 big cat/a 1.jpg\n1 café/b.JPG\n",
        "7\t0.000000\tbig cat/a 1.jpg\n8\t1.000000\tcafé/b.JPG\n",
        'Exported list;\n\nClass;File Name\n"big cat";"big cat/a 1.jpg"\n;\ncafé;café/b.JPG\n',
        ",img_filename,label,split\n0,big cat/a 1.jpg,big cat,train\n1,café/b.JPG,café,val\n",
        "image,file,label\n7,big cat/a 1.jpg,big cat\n8,café/b.JPG,café\n",
        "path,label\n\\\\nas\\share\\big cat\\a 1.jpg,big cat\n\\\\nas\\share\\café\\b.JPG,café\n",
        "My images,\nbig_cat/a 1.jpg,big cat\ncafé/b.JPG,café\n",
        "id\tPATH\tLabel\n1\tbig cat/a 1.jpg\t0.0\n2\tcafé/b.JPG\t1.0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_as_they_come(read, text, encoding):
    assert read(text, encoding) == (PATHS, NAMES)


@pytest.mark.parametrize("header", ["", "path\n"])
def test_a_list_without_labels(read, header):
    assert read(header + "\n".join(PATHS)) == (PATHS, ["", ""])


def test_numbers_stay_where_folders_do_not_tell_them_apart(read):
    assert read("café/b.JPG 3\ncafé/c.jpg 4").labels == ["3", "4"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no images"),
        ("x/y.jpg 0", "`root=`"),
        ("elsewhere\\b.JPG 0", "`root=`"),
        ("café/b.JPG 0\ncafé/b.JPG 1", "both '0' and '1'"),
        ("café/b.JPG 0\noops", "line 2"),
        ("path,label\ncafé/b.JPG,a,b", "more cells"),
        ('path,label\ncafé/b.JPG,"a\nx/c.jpg,b\nx/d.jpg,"b"', "line 2: a quote"),
        ('path,label\ncafé/b.JPG,"a', "line 2: a quote"),
        ('path\n"café/b.JPG\nx/c.jpg"', "line 2: a quote"),
        ("café/b.JPG,red,train", "more than one value"),
        ("café/b.JPG 3 1", "more than one value"),
        ("café/b.JPG 10,20,74,68,0", "more than one value"),
        ("photo,mask,label\ncafé/b.JPG,x/b.png,a", "columns photo, mask, label"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("PK\x03\x04\0\0\0", "not a text file"),
    ],
)
def test_a_bad_list_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_list_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "list.txt").open("wb") as file:
        file.truncate(MAX_LIST_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1024 MB"):
        find_domain(tmp_path / "list.txt", None)


def test_formulas_stay_text_and_are_read_back(tmp_path):
    names = ["=SUM(A1)", "+1", "-x", "@a", "'=already", "'plain", 'a,"b"\nc']
    write_csv(tmp_path / "a.csv", ["name", "number"], [[name, -1.5] for name in names])
    assert [guard(name) for name in names[:5]] == [f"'{name}" for name in names[:5]]
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "'=SUM(A1),-1.5"
    assert [row["name"] for _, row in read_table(tmp_path / "a.csv", 1000, ["name"], as_typed=False)] == names


def test_one_class_typed_in_two_ways_and_rows_without_one(read, caplog):
    rows = ["café/b.JPG,Red", "café/c.jpg,red", "café/d.jpg,red", "café/e.jpg,NA", "café/f.jpg,A", "café/g.jpg,a"]
    assert read("\n".join(["path,label", *rows])).labels == ["red", "red", "red", "", "A", "a"]
    assert "unlabelled: 5 (NA)" in caplog.text
