"""Embeddings' formats: .npy with a labels file, Parquet, and sparse LIBSVM, in and out."""

import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marginratio.cli import transform
from marginratio.cli.arguments import parser
from marginratio.cli.reading.dataset import read_corpus, read_labelled
from marginratio.cli.reading.source import Source
from tests.marginratio.cli.manual import recipe
from tests.marginratio.cli.trees import COMPONENTS, FRAME, X, Y

pytestmark = pytest.mark.usefixtures("run")
LINES = "".join(f"{label}\n" for label in Y)


@pytest.fixture
def pyarrow():
    return pytest.importorskip("pyarrow")


def read(line):
    return read_labelled(Source.of(parser().parse_args(["solve", *line.split()])))


def write(name, content):
    if isinstance(content, str):
        Path(name).write_bytes(content.encode())
    else:
        np.save(name, content)


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("y.npy", Y, ""),
        ("y.npy", Y.astype("S")[:, None], ""),
        ("y.txt", LINES, ""),
        ("y.txt", "\ufeff" + LINES.replace("\n", " \r\n") + "\r\n", ""),
        ("y.txt", "kind\n" + LINES, ""),
        ("y.txt", "Trees\nkind\n" + LINES, "--skip-lines 1"),
        ("y.csv", pd.Series(Y).to_csv(), ""),
        ("y.csv", pd.Series(Y).to_csv(index=False), "--header"),
        ("y.csv", FRAME.to_csv(sep=";"), ""),
        ("y.csv", pd.DataFrame({"label": Y, "split": ["a", "b"] * 12}).to_csv(index=False), ""),
        ("y.csv", pd.DataFrame({"className": Y, "file": X[:, 0]}).to_csv(index=False), ""),
        ("y.csv", FRAME.iloc[:, ::-1].to_csv(), "--label kind"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_npy_with_a_labels_file(name, content, flags):
    write("x.npy", X)
    write(name, content)
    data = read(f"x.npy --labels {name} {flags}")
    assert_array_equal(data.X, X)
    assert list(data.y) == list(Y)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">f8", "u1", bool])
def test_npy_of_any_real_type_and_order(dtype):
    write("x.npy", np.asfortranarray(X.astype(dtype)))
    write("y.npy", (Y == "oak").astype(">i2"))
    data = read("x.npy --labels y.npy")
    assert_array_equal(data.X, X.astype(dtype))
    assert_array_equal(data.y, Y == "oak")


def test_a_label_in_a_plain_file_is_its_whole_line():
    FRAME.iloc[:, :3].to_csv("x.csv", index=False)
    write("y.txt", LINES.replace("oak", "oak, red"))
    assert set(read("x.csv --header --labels y.txt").y) == {"elm", "oak, red"}


@pytest.mark.parametrize(
    ("points", "labels", "cause"),
    [
        (X, None, "no label.*--labels"),
        (X[:, 0], LINES, r"matrix of real numbers, not float64 of shape \(24,\)"),
        (X.astype(object), LINES, "not a whole .npy"),
        ("1,2\n", LINES, "not a whole .npy"),
        (X[:0], LINES, "no data rows"),
        (X, LINES[4:], "y.txt: it has 23 labels for 24 rows"),
        (X, "kind\n" + LINES[4:], "24 lines for 24 rows.*names: 'kind'.*--no-header"),
        (X, "Trees\nkind\n" + LINES, "25 labels for 24 rows.*--skip-lines"),
        (X, "", "0 labels for 24 rows"),
        (X, "oak\n" + LINES, "25 lines for 24 rows, line 1 may be data.*'oak'"),
        (X, "?\n" + LINES[4:], "row 1, y.txt has no value.*--drop-incomplete"),
        (X, np.eye(2)[(Y == "oak") * 1], r"one label per row, not have shape \(24, 2\)"),
        (X, Y.astype(object), r"y.npy.*astype\(str\)"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_npy_faults(points, labels, cause):
    name = "y.txt" if isinstance(labels, str) else "y.npy"
    write("x.npy", points)
    write(name, labels)
    with pytest.raises(ValueError, match=cause):
        read("x.npy" + f" --labels {name}" * (labels is not None))


def test_parquet_is_the_same_as_csv_whatever_its_index(pyarrow):
    frame = FRAME.astype({"kind": "category"}).set_index(np.arange(24) ** 2)
    frame.to_parquet("plain.parquet")
    frame.rename_axis("tag").to_parquet("tagged.parquet")
    for data in (read("plain.parquet"), read("tagged.parquet --drop tag")):
        assert_array_equal(data.X, X)
        assert (list(data.y), data.feature_names) == (list(Y), ("width", "dry_mass", "age"))


def test_a_parquet_column_of_vectors_is_one_feature_for_each_place(pyarrow):
    vectors = [None, *X[1:].astype(np.float32)]
    frame = pd.DataFrame({"vector": vectors, "other": list(X), "kind": Y})
    frame.to_parquet("data.parquet")
    with pytest.raises(ValueError, match="row 1, column 'vector_1' has no value"):
        read("data.parquet")
    with pytest.warns(UserWarning, match="Left out 1"):
        data = read("data.parquet --drop other --drop-incomplete")
    assert_array_equal(data.X, X[1:].astype(np.float32))
    assert data.feature_names == ("vector_1", "vector_2", "vector_3")


def test_parquet_faults(pyarrow):
    FRAME.assign(age=pd.Timestamp("2020-01-01")).to_parquet("dated.parquet")
    with pytest.raises(ValueError, match=r"column 'age' holds text.*--drop age"):
        read("dated.parquet")
    Path("cut.parquet").write_bytes(Path("dated.parquet").read_bytes()[:-9])
    with pytest.raises(ValueError, match="not a whole Parquet file"):
        read("cut.parquet")


def test_missing_pyarrow_is_named(run, saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install pyarrow" in run("transform saved.npz data.csv --output o.parquet").err


@pytest.mark.parametrize("name", ["o.csv", "o.NPY", "o.parquet"])
def test_transform_writes_the_format_of_the_suffix(run, mapped, monkeypatch, name):
    if name == "o.parquet":
        pytest.importorskip("pyarrow")
    monkeypatch.setattr(transform, "_CELLS_PER_BATCH", 15)
    assert run(f"transform saved.npz data.csv --n-components 2 --output {name}") == (0, "", "")
    if name == "o.NPY":
        assert_allclose(np.load(name), mapped[:, :2], atol=1e-12)
    else:
        written = (pd.read_csv if name == "o.csv" else pd.read_parquet)(name)
        assert list(written) == [*COMPONENTS[:2], "kind"]
        assert_allclose(written.iloc[:, :2], mapped[:, :2], atol=1e-12)
        assert list(written["kind"]) == list(Y)


def test_transform_keeps_float32_and_the_other_columns_values(run, mapped, pyarrow):
    others = {"id": 2**60 + np.arange(24), "note": "=007", "seen": Y == "oak"}
    FRAME.iloc[:, :3].astype(np.float32).assign(**others).to_parquet("data.parquet")
    assert run("transform saved.npz data.parquet --output o.parquet") == (0, "", "")
    run("transform saved.npz data.parquet --output o.npy")
    written = pd.read_parquet("o.parquet")
    pd.testing.assert_frame_equal(written.iloc[:, 3:], pd.DataFrame(others))
    assert_array_equal(np.load("o.npy"), written[COMPONENTS].to_numpy(), strict=True)
    assert np.load("o.npy").dtype == np.float32
    assert_allclose(np.load("o.npy"), mapped, atol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "transform saved.npz data.csv --output keep.npz",
        "transform saved.npz data.csv --output keep.npy.gz",
        "export data.csv --output keep.npz",
        "solve data.csv --output keep.csv",
    ],
)
def test_a_suffix_of_another_format_is_refused(run, saved, line):
    write(name := line.split()[-1], "kept")
    assert "must end in" in run(line).err
    assert Path(name).read_text() == "kept"


@pytest.mark.parametrize(("name", "mark"), [("o.tsv", "\t"), ("o.csv.gz", ","), ("o.TSV.gz", "\t")])
def test_text_output_has_the_separator_and_compression_of_its_suffix(run, mapped, name, mark):
    assert run(f"transform saved.npz data.csv --output {name}") == (0, "", "")
    assert_allclose(pd.read_csv(name, sep=mark)[COMPONENTS], mapped)


def test_a_metric_without_names_never_maps_an_id(run, saved, mapped):
    replace(saved, feature_names=None).save("saved.npz")
    for name in ("id", "label", "tree"):
        FRAME.iloc[:, :3].rename_axis(name).to_csv(f"{name}.csv")
    for name in ("id", "label"):
        run(f"transform saved.npz {name}.csv --output {name}.npy")
        assert_allclose(np.load(f"{name}.npy"), mapped)
    assert "has 3 features, and the data has 4" in run("transform saved.npz tree.csv").err


def test_documents_columns_are_matched_by_name_in_any_case_or_refused():
    points = FRAME.iloc[:, :3]
    points.to_csv("q.csv", index=False)
    args = parser().parse_args(["solve", "q.csv", "--documents", "d.csv", "--matches", "m.csv"])
    points.iloc[:, ::-1].rename(columns=str.upper).to_csv("d.csv", index=False)
    assert_array_equal(read_corpus(args).documents.X, X)
    points.iloc[:, ::-1].rename(columns={"age": "years"}).to_csv("d.csv", index=False)
    with pytest.raises(ValueError, match="lacks 'years'"):
        read_corpus(args)


def test_a_partition_is_no_feature_and_the_label_only_if_named(pyarrow):
    FRAME.assign(year=np.repeat([2020, 2021], 12)).to_parquet("years", partition_cols=["year"])
    assert_array_equal(read("years").X, X)
    assert list(read("years").y) == list(Y)
    codes = ["01"] * 12 + ["1"] * 12
    FRAME.assign(kind=codes).to_parquet("codes", partition_cols=["kind"])
    with pytest.raises(ValueError, match="may be column 'age' or a partition"):
        read("codes")
    with pytest.warns(UserWarning, match="look alike"):
        assert list(read("codes --label kind").y) == codes


def test_a_folder_has_the_columns_and_precision_of_all_its_files(pyarrow):
    Path("parts").mkdir()
    FRAME[:12].astype({"age": "float32"}).to_parquet("parts/1.pq")
    FRAME[12:].assign(extra=0.5).to_parquet("parts/2.pq")
    with pytest.raises(ValueError, match="row 1, column 'extra' has no value"):
        read("parts --label kind")
    assert_array_equal(read("parts --drop extra").X[12:], X[12:])


def test_transform_keeps_libsvm_sparse(run, saved, monkeypatch):
    n, p = 10_000, 300
    monkeypatch.setattr(transform, "_CELLS_PER_BATCH", 2**16)
    L = np.random.default_rng(0).normal(size=(p, p))
    wide = {"metric": L.T @ L, "components": L, "mean": np.ones(p), "scale": np.full(p, 2.0)}
    replace(saved, feature_names=None, **wide).save("wide.npz")
    write("wide.svm", "".join(f"1 {k % p + 1}:3\n" for k in range(n)) + "1 7:nan\n")
    line = "transform wide.npz wide.svm --n-components 2 --output o.npy"
    assert "line 10001, column '7' has no value" in run(line).err
    tracemalloc.start()
    code = run(f"{line} --drop-incomplete").code
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert code == 0 and peak < 8 * n * p / 2
    assert_allclose(np.load("o.npy"), ((3 * np.eye(p) - 1) / 2 @ L[:2].T)[np.arange(n) % p])


IDS = [f"t{number}" for number in range(24)]
SHUFFLED = np.random.default_rng(0).permutation(24)


@pytest.mark.parametrize(
    ("ids", "ours", "theirs"),
    [(IDS, "id", "id"), (range(24), "id", "ID"), (IDS, "tag", "file"), (IDS, "tag", None)],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_labels_file_is_joined_by_id(pyarrow, ids, ours, theirs, suffix):
    points = FRAME.iloc[:, :3].assign(**{ours: ids})
    points.to_csv("x.csv", index=False)
    points.to_parquet("x.parquet")
    labels = pd.DataFrame({theirs: ids, "kind": Y}).iloc[SHUFFLED]
    labels.to_csv("y.csv", index=False, header=bool(theirs))
    assert list(read(f"x.{suffix} --drop {ours} --labels y.csv").y) == list(Y)


def test_ids_that_cannot_be_joined_are_named():
    FRAME.iloc[:, :3].assign(id=range(24)).to_csv("x.csv", index=False)
    labels, line = pd.DataFrame({"id": range(24), "kind": Y}), "x.csv --drop id --labels y.csv"
    labels.replace({"id": {5: 99}}).to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match="lacks the id '5', of the data's line 7"):
        read(line)
    with pytest.warns(UserWarning, match="Left out 1 incomplete row: line 7"):
        assert list(read(f"{line} --drop-incomplete").y) == list(np.delete(Y, 5))
    labels.replace({"id": {5: 4}}).to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match="the id '4' more than once, in line 6, 7"):
        read(line)
    labels.iloc[SHUFFLED].rename(columns={"id": "k"}).to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match="numbers of the data's column 'id' in another order"):
        read(line)


def test_a_doubt_about_a_labels_files_column_is_pointed_out():
    write("x.npy", X)
    pd.DataFrame({"intent": Y, "split": ["a", "b"] * 12}).to_csv("y.csv", index=False)
    with pytest.warns(UserWarning, match="label is column 'split' of y.csv.*--label intent"):
        read("x.npy --labels y.csv")


def test_no_advice_names_a_flag_that_is_for_the_other_file():
    FRAME.iloc[:, :3].to_csv("x.csv", index=False)
    write("y.txt", "kind\n" + LINES[4:])
    with pytest.raises(ValueError, match=r"may be data or column names: 'kind'\. Write a line"):
        read("x.csv --labels y.txt")


def test_a_column_named_label_is_no_feature_beside_a_labels_file():
    FRAME.assign(kind=(Y == "oak") * 1).rename(columns={"kind": "label"}).to_csv(
        "x.csv", index=False
    )
    write("y.txt", LINES)
    with pytest.raises(ValueError, match="labels of its own"):
        read("x.csv --labels y.txt")
    assert_array_equal(read("x.csv --labels y.txt --drop label").X, X)


def test_byte_labels_in_npy_are_utf_8():
    labels = np.char.replace(Y, "oak", "chêne")
    write("x.npy", X)
    write("y.npy", np.char.encode(labels))
    assert list(read("x.npy --labels y.npy").y) == list(labels)


def test_two_vectors_and_two_classes_are_pointed_out_as_pairs(pyarrow):
    frame = pd.DataFrame({"left": list(X), "right": list(X[::-1]), "label": [1, -1] * 12})
    frame.to_parquet("data.parquet")
    with pytest.warns(UserWarning, match="one point.*'left', 'right'.*--pairs"):
        read("data.parquet")


@pytest.mark.parametrize("name", ["tag", "__null_dask_index__"])
@pytest.mark.parametrize("index", [pd.RangeIndex(100, 124), pd.Index(SHUFFLED)], ids=len)
def test_a_parquet_index_is_no_feature_and_is_kept_if_it_has_a_name(
    run, saved, pyarrow, name, index
):
    FRAME.set_index(index.rename(name)).to_parquet("data.parquet")
    assert read("data.parquet").feature_names == ("width", "dry_mass", "age")
    assert run("transform saved.npz data.parquet --output o.pq") == (0, "", "")
    others = pd.read_parquet("o.pq").drop(columns=COMPONENTS).to_dict("list")
    assert others == ({"tag": list(index)} if name == "tag" else {}) | {"kind": list(Y)}


def test_a_folder_of_parquet_files_is_read_in_the_order_of_their_numbers(run, saved, pyarrow):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for part in range(12):
        FRAME.rename_axis("id")[2 * part : 2 * part + 2].to_parquet(f"parts/part.{part}.pq")
    assert_array_equal(read("parts").X, X)
    FRAME.to_parquet("one.pq")
    assert_array_equal(read("one.pq").X, X)
    assert "would overwrite" in run("transform saved.npz parts --output parts/part.0.pq").err
    assert run("transform saved.npz parts --output o.csv").code == 0
    assert list(pd.read_csv("o.csv")["id"]) == list(range(24))
    FRAME.to_parquet("by_kind.parquet", partition_cols=["kind"])
    data = read("by_kind.parquet --label kind")
    assert_array_equal(data.X, X)
    assert list(data.y) == list(Y)


def test_a_parquet_tensor_is_one_feature_for_each_place(pyarrow):
    tensors = pyarrow.FixedShapeTensorArray.from_numpy_ndarray(np.c_[X, X].reshape(24, 2, 3))
    write_arrow("data.parquet", {"a.b": tensors, "kind": Y})
    assert_array_equal(read("data.parquet").X, np.c_[X, X])


def write_arrow(path, columns):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def test_a_column_of_images_is_never_turned_into_text(run, saved, pyarrow):
    size = 2**19
    images = [{"bytes": bytes([number]) * size} for number in range(24)]
    write_arrow("data.parquet", {"image": images, **FRAME})
    read("data.parquet --drop image")
    for line, code in {
        "transform saved.npz data.parquet --output o.parquet": 0,
        "transform saved.npz data.parquet --drop image": 0,
        "solve data.parquet": 2,
    }.items():
        tracemalloc.start()
        outcome = run(line)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert outcome.code == code and peak < 24 * size and len(outcome.err) < 300
    assert "--drop image" in outcome.err


@pytest.mark.parametrize("dropped", ["note", "1"])
def test_a_dropped_parquet_column_is_not_read(pyarrow, dropped):
    write_arrow("data.parquet", {"note": IDS, **FRAME})
    content = Path("data.parquet").read_bytes()
    Path("data.parquet").write_bytes(content[:4] + bytes(20) + content[24:])
    with pytest.raises(ValueError, match="not a whole Parquet file"):
        read("data.parquet")
    assert_array_equal(read(f"data.parquet --drop {dropped}").X, X)


def test_parquet_output_keeps_the_types_and_nulls_of_other_columns(run, saved, pyarrow):
    others = {
        "count": [2**60 + 1, None] * 12,
        "note": [" a ", None, ""] * 8,
        "score": pyarrow.array([np.nan, None, 1.0] * 8, pyarrow.float32()),
        "seen": [True, None] * 12,
        "day": pyarrow.array(range(24), pyarrow.date32()),
        "vector": [[1, 2], None] * 12,
        "group": pyarrow.array(Y).dictionary_encode(),
    }
    write_arrow("data.parquet", {**FRAME.assign(age=FRAME.age.mask(FRAME.index == 0)), **others})
    assert run("transform saved.npz data.parquet --drop-incomplete --output o.parquet").code == 0
    written, given = (pyarrow.parquet.read_table(name) for name in ("o.parquet", "data.parquet"))
    for name in others:
        assert written[name].type == given[name].type
        assert repr(written[name].to_pylist()) == repr(given[name][1:].to_pylist())


@pytest.mark.parametrize("flags", ["", "--standardize --n-components 2"])
def test_the_manuals_recipe_maps_points_as_transform_does(run, flags):
    run(f"solve data.csv --output m.npz {flags}")
    run("transform m.npz data.csv --output o.npy")
    assert_allclose(recipe("transform")("m.npz", X), np.load("o.npy"), strict=True)
