import pytest

from distrec.data.reading.sources import find_files
from distrec.runtime.errors import InputError


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "sales [2021]"
    for name in ("b.csv", "a [1].csv", "may/c.csv.gz", "may/_SUCCESS", ".a.csv.crc", "_tmp/d.csv", "README.md"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([""], ["a [1].csv", "b.csv", "c.csv.gz"]),
        (["a [1].csv"], ["a [1].csv"]),
        (["*.csv"], ["a [1].csv", "b.csv"]),
        (["**/*.csv*"], ["a [1].csv", "b.csv", "c.csv.gz"]),
        (["m?y"], ["c.csv.gz"]),
        (["b.csv", "*.csv", "may/../b.csv"], ["b.csv", "a [1].csv"]),
    ],
)
def test_each_file_is_found_once_and_in_order(folder, tmp_path, sources, expected):
    files, _ = find_files([f"{folder}/{source}" for source in sources], "utf-8", tmp_path)
    assert [file.path.name for file in files] == expected


def test_numbered_parts_are_read_in_the_order_of_their_numbers(tmp_path):
    for name in "part-10.csv", "part-9.csv":
        (tmp_path / name).touch()
    assert [file.path.name for file in find_files([str(tmp_path)], "utf-8", tmp_path)[0]] == [
        "part-9.csv",
        "part-10.csv",
    ]


@pytest.mark.parametrize("source", ["..", "may", "*.csv", "b.csv"])
@pytest.mark.parametrize("mark", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_no_part_of_a_versioned_table_is_read_with_its_deleted_rows(folder, tmp_path, mark, source):
    (folder / mark).parent.mkdir()
    (folder / mark).touch()
    with pytest.raises(InputError, match=r"(Delta|Hudi|Iceberg) table"):
        find_files([f"{folder}/{source}"], "utf-8", tmp_path)


def test_a_folder_reports_what_it_skips(folder, tmp_path):
    files, notes = find_files([folder.as_uri()], "utf-8", tmp_path)
    assert len(files) == 3
    assert [note.rpartition(": ")[2] for note in notes] == ["README.md."]


@pytest.mark.parametrize(
    ("source", "message"), [("x.csv", r"x\.csv does not exist"), ("*.tsv", "No file matches"), ("", "holds no files")]
)
def test_nothing_to_read_is_refused(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        find_files([f"{tmp_path}/{source}"], "utf-8", tmp_path)
