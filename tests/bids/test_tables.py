import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.bids.metadata import text
from ocl_cli.bids.metadata.tables import read_table
from ocl_cli.bids.metadata.text import read_json
from ocl_cli.errors import DataError, MissingInputError

HEADER = ("onset", "duration", "trial_type")
CLEAN = "onset\tduration\ttrial_type\n8.5\t12\tcafé\n1100.125\tn/a\tbig house\n"
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "commas": CLEAN.replace("\t", ", "),
    "German": "sep=;\n" + CLEAN.replace("\t", ";").replace(".", ",").replace("1100", "1.100"),
    "grouped": CLEAN.replace("1100", "1,100"),
    "French": CLEAN.replace(".", ",").replace("1100", "1\u202f100"),
    "spaces": 'onset  duration trial_type\n 8.5  12 café\n1100.125 NA "big house"\n',
    "headings": CLEAN.replace("onset\tduration\ttrial_type", "Onset (s) \tDURATION\tTrial Type"),
    "title": "onset times of run 1\n\n" + CLEAN,
    "units": CLEAN.replace("type\n", "type\ns\t(s)\t\n"),
    "blank rows": CLEAN.replace("\n", "\t\n\t\t\n \n"),
    "stray spaces": CLEAN.replace("\t", " \t\xa0"),
    "index column": ",onset,duration,trial_type\n0,8.5,12,café\n1,1100.125,,big house",
    "repeated header": CLEAN.replace("café\n", "café\nonset\tduration\ttrial_type\n# a remark\n"),
    "stray quotes": 'onset\tduration\ttrial_type\tnote\n8.5\t12\tcafé\t"so\n1100.125\tn/a\tbig house\t5"\n',
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.tsv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", SAVED)
def test_a_table_however_saved_gives_the_clean_result(write, form):
    table = read_table(write(SAVED[form]), HEADER)
    np.testing.assert_array_equal(table.numbers("onset"), [8.5, 1100.125])
    np.testing.assert_array_equal(table.numbers("duration"), [12, np.nan])
    assert table.texts("trial_type") == ["café", "big house"]


@given(
    rows=st.lists(
        st.tuples(st.floats(-1e6, 1e6), st.text("abé,;\"'<=|", min_size=1, max_size=6)),
        min_size=1,
        max_size=6,
    ),
    delimiter=st.sampled_from("\t,;"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_writes_is_read_back(write, rows, delimiter, encoding, quoting):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([("onset", "trial_type"), *rows])
    table = read_table(write(stream.getvalue().encode(encoding)), HEADER)
    assert list(zip(table.numbers("onset"), table.texts("trial_type"), strict=True)) == rows


@given(
    st.binary(max_size=40)
    | st.text('onset\t\n",;.1 -#', max_size=40).map(lambda rest: f"onset{rest}".encode())
)
def test_any_bytes_give_finite_numbers_or_a_message_that_names_the_file(write, content):
    try:
        assert not np.isinf(read_table(write(content), HEADER).numbers("onset")).any()
    except DataError as error:
        assert "table.tsv" in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("onset\tduration\n1,500\t2\n", "line 2.*decimals or thousands"),
        ("onset\tduration\n998\t0,5\n1.002\t0,5\n", "line 3.*decimals or thousands"),
        ("onset\tduration\n\n#DIV/0!\t2\n", "line 3.*#DIV/0!"),
        ("onset\tduration\n1e999\t2\n", "plain number"),
        ("onset,duration\n1,5,2\n", "3 cells under a header of 2"),
        ("onset\tonset\n1\t2\n", "several columns named onset"),
        ("onset (ms)\tduration\n1\t2\n", r"no column onset.*onset \(ms\)"),
        ("", "is empty"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_what_cannot_be_told_is_refused(write, content, message):
    with pytest.raises(DataError, match=message):
        read_table(write(content), HEADER).numbers("onset")


def test_a_single_column_keeps_its_commas_and_spaces(write):
    assert read_table(write("trial type\nleft, slow\nNA\n"), HEADER).texts("trial_type") == [
        "left, slow",
        "NA",
    ]


def test_text_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 10)
    with pytest.raises(DataError, match="limit"):
        read_table(write(CLEAN), HEADER)


@pytest.mark.parametrize(
    "content",
    ['{"a": "x//y,}"}'.encode("utf-16"), '\ufeff{\r\n// note\r\n"a":\xa0"x//y,}", /* more */\r\n}'],
)
def test_json_as_editors_save_it(write, content):
    assert read_json(write(content, "a.json")) == {"a": "x//y,}"}


@pytest.mark.parametrize(
    ("content", "message"),
    [('{\n"a": 1\n"b": 2}', "line 3"), ("[1]", "one JSON object"), ('{"a": 1, "a": 2}', "a twice")],
)
def test_bad_json_is_named(write, content, message):
    with pytest.raises(DataError, match=message):
        read_json(write(content, "a.json"))


def test_an_unlocked_annex_pointer_is_a_missing_input(write):
    with pytest.raises(MissingInputError, match="datalad get"):
        read_json(write("/annex/objects/MD5E-s1--0.json\n", "a.json"))


def test_text_and_limits_import_nothing_heavy():
    modules = "ocl_cli.bids.metadata.text, ocl_cli.settings.simulation"
    code = f"import sys, {modules}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
