"""Files as people save them give the clean file's arrays, or a message that settles the doubt."""

import gzip
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

import marginratio as mr
from marginratio.cli.arguments import BUNDLED, parser
from marginratio.cli.reading.dataset import read_labelled
from marginratio.cli.reading.source import Source

pytestmark = pytest.mark.filterwarnings("error::marginratio.DataWarning")

HEADER = "width,mass,kind\n"
ROWS = "1.5,1200,oak\n-2.25,980,oak\n0.1,1010,oak\n4,35,elm\n5.5,0,elm\n6.125,7,elm\n"
CLEAN = HEADER + ROWS
X = [[1.5, 1200], [-2.25, 980], [0.1, 1010], [4, 35], [5.5, 0], [6.125, 7]]
Y = ["oak"] * 3 + ["elm"] * 3
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, flags="", name="data.csv"):
        path = tmp_path / name
        if isinstance(content, dict):
            np.savez(path, **content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(Source.of(parser().parse_args(["solve", str(path), *flags.split()])))

    return read


def assert_clean(data):
    assert_array_equal(data.X, X)
    assert list(data.y) == Y


def each_line(form, text=CLEAN):
    return "".join(form.format(*line.split(",")) + "\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("oak\n", "oak\n\n  \n,,\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "hint for Excel": "sep=;\n" + EUROPEAN,
    "hint of another separator": '"sep=|"\n' + CLEAN.replace(",", "|"),
    "quoted decimal commas": each_line('"{}",{},{}').replace(".", ","),
    "spaces": each_line(" {} , {},\N{NO-BREAK SPACE}{} "),
    "quotes and spaces": each_line('"{}" , "{}","{}"'),
    "trailing separators": each_line("{},{},{},,"),
    "trailing separators on data only": HEADER + each_line("{},{},{},", ROWS),
    "empty first column": each_line(",{},{},{}"),
    "exponents and signs": CLEAN.replace("1200", "+1.2E3").replace("-", "\N{MINUS SIGN}"),
    "spaces in thousands": EUROPEAN.replace("1200", "1\N{NARROW NO-BREAK SPACE}200"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_the_same_as_a_clean_file(read, text):
    data = read(text)
    assert_clean(data)
    assert data.feature_names == ("width", "mass")


@pytest.mark.parametrize("text", [ROWS, "\ufeff" + ROWS, EUROPEAN.partition("\n")[2]])
def test_no_header_loses_no_row(read, text):
    data = read(text)
    assert_clean(data)
    assert data.feature_names is None


def test_gzip_and_suffixes_in_capitals(read):
    assert_clean(read(gzip.compress(CLEAN.replace(",", "\t").encode()), name="DATA.TSV.GZ"))


def test_numbers_keep_every_bit(read):
    values = np.random.default_rng(0).normal(size=(40, 3)) * [1e-9, 1, 1e9]
    frame = pd.DataFrame(values, columns=list("abc")).assign(label=np.arange(40) % 2)
    assert_array_equal(read(frame.to_csv(index=False)).X, values)


# The text, what its message must say, and the flags that settle it.
DOUBTFUL = {
    "title": ("Trees\n\n" + CLEAN, "line 1, which starts 'Trees'", "--skip-lines 1"),
    "padded title": ("Trees,,\n,,\n" + CLEAN, "line 1,", "--skip-lines 1"),
    "title with a comma": ("Trees, felled\n" + EUROPEAN, "line 1,", "--skip-lines 1"),
    "title and no header": ("Trees,,\n" + ROWS, "line 1,", "--skip-lines 1"),
    "export details": ("Site,Kew\nYear,2024\n" + CLEAN, "line 1,", "--skip-lines 1,2"),
    "units": (HEADER + "m,kg,\n" + ROWS, "line 2, which starts 'm'", "--skip-lines 2"),
    "units as dashes": (HEADER + "-,-,-\n" + ROWS, "line 2, column 'width'", "--drop-incomplete"),
    "group names": ("Size,,Class\n" + CLEAN, "line 1, which starts 'Size'", "--skip-lines 1"),
    "footer": (CLEAN + "Source: Kew\n", "line 8 has 1 cell,", "--skip-lines 8"),
    "long row": (CLEAN + "1,5,2,oak\n", "line 8 has 4 cells", "--skip-lines 8"),
    "repeated header": (CLEAN + HEADER, "line 8, column 'width' has 'width'", "--skip-lines 8"),
    "spreadsheet error": (CLEAN + "1,#DIV/0!,oak\n", "line 8, column 'mass'", "--skip-lines 8"),
    "superscript": (CLEAN + "1,10²,oak\n", "line 8, column 'mass'", "--skip-lines 8"),
    "NUL": (CLEAN + "1,2\x003,oak\n", "line 8 has a NUL", "--skip-lines 8"),
    "empty cell": (CLEAN + "\n1,,oak\n", "line 9, column 'mass'", "--drop-incomplete"),
    "question mark": (CLEAN + "?,2,oak\n", "line 8, column 'width'", "--drop-incomplete"),
    "question mark first": ("?,2,oak\n" + ROWS, "line 1, column 1", "--drop-incomplete"),
    "NaN": (CLEAN + "NaN,2,oak\n", "line 8, column 'width'", "--drop-incomplete"),
    "no label": (CLEAN + "1,2,\n", "line 8, column 'kind'", "--drop-incomplete"),
    "text feature": (each_line("{2}x,{0},{1},{2}"), "column 'kindx' holds text", "--drop kindx"),
    "label first": (each_line("{2},{0},{1}"), "column 'kind' holds text", "--label kind"),
    "row index": ("," + HEADER + each_line("9,{},{},{}", ROWS), "column 1 has no name", "--drop 1"),
    "empty column": ("z," + HEADER + each_line(",{},{},{}", ROWS), "'z' has no values", "--drop z"),
    "repeated name": (each_line("{0},{1},{1},{2}"), "columns 2, 3 are all named", "--drop 3"),
    "numbers as names": ("400,410,kind\n" + ROWS, "line 1 may be data", "--header"),
    "one number as a name": ("width,2020,kind\n" + ROWS, "line 1 may be data", "--header"),
    "pandas' own names": ("0,1,2\n" + ROWS, "line 1 may be data", "--header"),
    "thousands commas": (CLEAN.replace("1200", '"1,200"'), "line 2, col", "--decimal point"),
    "thousands points": (EUROPEAN.replace("1200", "1.200"), "line 2, col", "--decimal comma"),
    "cp1252": (CLEAN.replace("width", "größe").encode("cp1252"), "UTF-8", "--encoding cp1252"),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8", "--encoding utf-16"),
}


@pytest.mark.parametrize(("text", "cause", "flags"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubt_is_named_with_the_flag_that_settles_it(read, text, cause, flags):
    with pytest.raises(ValueError, match=re.escape(cause)) as raised:
        read(text)
    assert flags in str(raised.value)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_clean(read(text, flags))
    assert any("Left out 1 incomplete row" in str(w.message) for w in caught) == (
        flags == "--drop-incomplete"
    )


@pytest.mark.parametrize(
    ("mark", "as_point", "as_comma"), [(".", 1.234, 1234.0), (",", 1234.0, 1.234)]
)
def test_a_mark_with_two_readings_is_never_guessed(read, mark, as_point, as_comma):
    text = f"a;kind\n1{mark}234;x\n7;x\n8;y\n5;y\n"
    with pytest.raises(ValueError, match=r"line 2, column 'a'.*--decimal"):
        read(text)
    assert read(text, "--decimal point").X[0, 0] == as_point
    assert read(text, "--decimal comma").X[0, 0] == as_comma


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("", "", "no data rows"),
        (HEADER, "", "no data rows"),
        (CLEAN.replace(",", " "), "", "only 1 column"),
        (CLEAN.replace("elm", "oak"), "", "single class 'oak'"),
        (CLEAN + '1,2,"oak\n', "", "quote is left open in line 8"),
        (CLEAN + "1e999,2,oak\n", "", "line 8, column 'width' is infinite"),
        (CLEAN + "inf,2,oak\n", "", "line 8, column 'width' has 'inf'"),
        (CLEAN + '1,2,"o\na,k"\n3,x,oak\n', "", "line 10, column 'mass'"),
        (CLEAN + "1,oak\n", "--drop kind", "line 8 has 2 cells"),
        (each_line("{1},{0}"), "", "'1.5', which looks like a measurement.*--label"),
        (CLEAN, "--label sort", "none of the columns 'width', 'mass', 'kind'"),
        (CLEAN, "--drop 4", "--drop '4' matches none"),
        (CLEAN, "--decimal comma", "line 2.*not a number with a decimal comma"),
        (CLEAN, "--encoding klingon", "not a known text encoding"),
    ],
)
def test_a_fault_is_named(read, text, flags, cause):
    with pytest.raises(ValueError, match=rf"data\.csv: .*{cause}"):
        read(text, flags)


def test_a_cut_gzip_file_is_named(read):
    with pytest.raises(ValueError, match="not a whole gzip file"):
        read(gzip.compress(CLEAN.encode())[:-12], name="data.csv.gz")


@pytest.mark.parametrize(
    "flags",
    ["--label KIND --drop Id,my_note", "--label 2 --drop 1 --drop 5", "--label 2 --drop 1,5"],
)
def test_columns_by_name_in_any_case_or_by_number(read, flags):
    text = "ID,Kind,width,mass,My note\n" + each_line('r1,{2},{0},{1},"a; b, c"', ROWS)
    assert_clean(read(text, flags))


@pytest.mark.parametrize(
    ("name", "ids"),
    [("row", "012345"), ("row", "315264"), ("ID", "113579"), ("treeId", "abcdef")],
)
def test_an_id_is_no_feature(read, name, ids):
    numbered = "".join(f"{k},{line}\n" for k, line in zip(ids, ROWS.splitlines(), strict=True))
    with pytest.warns(mr.DataWarning, match=f"left out column '{name}', as an id"):
        assert_clean(read(f"{name},{HEADER}{numbered}"))


@pytest.mark.parametrize("name", ["label", "Class", "TARGET"])
def test_a_column_named_as_the_label_is_the_label_wherever_it_stands(read, name):
    text = f"x,{name},batch\n1,0,7\n4,0,8\n2,1,7\n3,1,8\n"
    assert (read(text).y.tolist(), read(text).feature_names) == ([0, 0, 1, 1], ("x", "batch"))
    assert read(text, "--label batch").y.tolist() == [7, 8, 7, 8]
    with pytest.raises(ValueError, match="each of column 'class', column 'target' may be"):
        read(text.replace(name, "class").replace("batch", "target"))


def test_an_id_that_stands_last_is_not_the_label(read):
    with pytest.warns(mr.DataWarning, match="left out column 'id'"):
        assert_clean(read("width,mass,kind,id\n" + each_line("{0},{1},{2},r{1}", ROWS)))


def test_accents_are_one_class_however_they_are_encoded(read):
    text = CLEAN.replace("oak", "che\u0302ne", 1).replace("oak", "chêne")
    assert list(read(text).y) == ["chêne"] * 3 + ["elm"] * 3


@pytest.mark.parametrize(
    ("oak", "elm", "complaint"),
    [
        ("oak", "Oak", "look alike"),
        ("oak", "oak.", "look alike"),
        ("1", "01", "look alike"),
        ("1", "1.0", "look alike"),
        ("EU", "NA", "may mean 'missing'"),
    ],
)
def test_doubtful_labels_stay_as_typed_with_a_warning(read, oak, elm, complaint):
    with pytest.warns(mr.DataWarning, match=rf"{complaint}.*'{elm}' \(line 5\)"):
        data = read(CLEAN.replace("oak", oak).replace("elm", elm))
    assert list(data.y) == [oak] * 3 + [elm] * 3


def test_a_class_of_one_row_is_pointed_out(read):
    with pytest.warns(mr.DataWarning, match=r"one row: 'elk' \(line 8\)"):
        read(CLEAN + "1,2,elk\n")


@pytest.mark.parametrize(("ten", "two"), [("10", "2"), ("10.0", "+2"), ("1.0e+01", "2.000e+00")])
def test_whole_labels_sort_as_numbers_as_they_would_in_python(read, ten, two):
    assert read(CLEAN.replace("oak", ten).replace("elm", two)).y.tolist() == [10] * 3 + [2] * 3


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(read, tmp_path, zero_based):
    labels = [1, 1, 1, -1, -1, -1]
    written = tmp_path / "written"
    datasets.dump_svmlight_file(X, labels, str(written), zero_based=zero_based, comment="trees")
    content = b"\xef\xbb\xbf" + written.read_bytes().replace(b"\n", b"\r\n\r\n")
    for data in (read(content, name="trees"), read(gzip.compress(content), name="trees.t.gz")):
        assert_array_equal(data.X, X)
        assert data.y.tolist() == labels
        assert data.feature_names == (("0", "1") if zero_based else ("1", "2"))


@pytest.mark.parametrize(
    ("line", "flags", "cause"),
    [
        ("1 2:1 1:3", "", "line 4 is not in LIBSVM's format"),
        ("oak 1:3", "", "line 4 is not in LIBSVM's format"),
        ("1 1:nan", "", "line 4, column '1' has no value"),
        ("0.5 1:3", "", "line 4, column 'label' has '0.5', which looks like a measurement"),
        ("1 1:3", "--drop label", "there is no label"),
        ("1 1:3", "--no-header", "--header does not apply to a LIBSVM file"),
    ],
)
def test_libsvm_faults(read, line, flags, cause):
    with pytest.raises(ValueError, match=cause):
        read(f"1 1:2 2:3\n\n-1 2:4\n{line}\n", flags, name="trees.svm")


def test_npz(read):
    assert_clean(read({"X": X, "y": Y}, name="data.npz"))
    wider = {"X": np.c_[X, np.ones(6)], "y": np.array(Y, "S"), "feature_names": ["a", "b", "c"]}
    data = read(wider, "--drop C", name="data.npz")
    assert_clean(data)
    assert data.feature_names == ("a", "b")
    with pytest.warns(mr.DataWarning, match="not used: 'weights'"):
        read({"X": X, "y": Y, "weights": np.ones(6)}, name="data.npz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"data": X, "y": Y}, "no array X"),
        ({"X": X}, "no label, such as an array y"),
        ({"X": X, "y": Y[1:]}, r"X has 6 rows, but y has shape \(5,\)"),
        ({"X": np.array(X) * 1j, "y": Y}, "real numbers"),
        ({"X": X, "y": np.array(Y, object)}, "numbers and text"),
        ({"X": X, "y": [0, 0, np.nan, 1, 1, 1]}, "row 3, column 3 has no value"),
        ({"X": X, "y": np.linspace(0, 1, 6)}, "row 2, column 3 has '0.2'.*measurement"),
        (CLEAN, "not a whole .npz"),
    ],
)
def test_npz_faults(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, name="data.npz")


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_sets_are_scikit_learns(name):
    bunch = getattr(datasets, f"load_{name}")()
    data = read_labelled(Source.of(parser().parse_args(["solve", name])))
    assert_array_equal(data.X, bunch.data)
    assert data.feature_names == tuple(bunch.feature_names)
    assert_array_equal(data.y, bunch.target)


@pytest.mark.parametrize("encoding", ["utf-8", "UTF8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_is_no_part_of_a_name_or_number(read, encoding):
    named = read(("\ufeff" + CLEAN).encode(encoding), f"--encoding {encoding}")
    assert named.feature_names == ("width", "mass")
    assert_clean(read(("\ufeff" + ROWS).encode(encoding), f"--encoding {encoding}"))


def test_a_byte_order_mark_that_contradicts_the_encoding_is_named(read):
    with pytest.raises(ValueError, match=r"UTF-8's byte-order mark\. Leave out --encoding"):
        read("\ufeff" + CLEAN, "--encoding cp1252")


@pytest.mark.parametrize("values", [np.arange(60) ** 2 // 7, np.arange(60) // 2 / 8])
def test_a_regression_target_is_pointed_out(read, values):
    frame = pd.DataFrame({"x": np.cos(np.arange(60)), "price": values})
    with pytest.warns(mr.DataWarning) as caught:
        read(frame.to_csv(index=False), "--label price")
    assert "column 'price', looks like a regression target" in str(caught[0].message)


def test_a_label_of_minus_one_beside_two_others_is_pointed_out(read):
    signs = CLEAN.replace("oak", "1").replace("elm", "-1")
    assert read(signs).y.tolist() == [1] * 3 + [-1] * 3
    with pytest.warns(mr.DataWarning, match=r"may mean 'missing', but are classes: '-1' \(line 5"):
        read(signs + "1,2,0\n3,4,0\n")


def test_bytes_in_numpys_files_are_utf_8(read):
    labels, names = ["chêne"] * 3 + ["榆"] * 3, ("größe", "mass")
    arrays = {"X": X, "y": np.char.encode(labels), "feature_names": np.char.encode(names)}
    data = read(arrays, name="data.npz")
    assert (list(data.y), data.feature_names) == (labels, names)
