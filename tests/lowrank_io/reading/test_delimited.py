import csv
import gzip
import io
import random

import numpy as np
import pytest

from lowrank_io.errors import InputError
from lowrank_io.reading.text import file
from lowrank_io.table.inference import days, infer_type, numbers
from tests.data_files import cells, whole

pytestmark = pytest.mark.distributed

CLEAN = "name,size,kind\nÅsa,1.5,a\nBo Li,20,b\nCy,-3,a\nDee,4,b\n"
TABLE = {
    "name": ["Åsa", "Bo Li", "Cy", "Dee"],
    "size": ["1.5", "20", "-3", "4"],
    "kind": ["a", "b", "a", "b"],
}
SAVED_AS = {
    "clean": CLEAN,
    "no last line feed": CLEAN.strip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", " | "),
    "double colons": CLEAN.replace(",", "::"),
    "aligned": CLEAN.replace("Bo Li", '"Bo Li"').replace(",", " \t  "),
    "padded": CLEAN.replace(",", " , ").replace("Bo Li", '"Bo Li"'),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "title": "Sizes, by name\n\n" + CLEAN,
    "padded title": "Sizes,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it(files, form):
    assert cells(files.read(SAVED_AS[form])) == TABLE


@pytest.mark.parametrize("seed", range(40))
def test_a_random_table_in_a_random_dialect_comes_back(files, small_blocks, seed):
    rng = random.Random(seed)
    words = ["a", "é b", 'say "hi"', "x,y", "x;y", "p|q", "two\nlines", '"\n",\n"', "007", ""]
    makers = [
        lambda: str(rng.randrange(1000)),
        lambda: f"{rng.gauss(0, 9):.3f}",
        lambda: rng.choice(words),
        lambda: rng.choice(["1", "2", "3"] * 5 + ["01"]),
    ]
    rows = rng.choice([2, 3, 20, 40])
    kinds = [makers[0], *rng.choices(makers, k=rng.randint(1, 4))]
    table = {f"col {j}": [make() for _ in range(rows)] for j, make in enumerate(kinds)}
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows([list(table), *zip(*table.values(), strict=True)])
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    assert cells(files.read(gzip.compress(data) if seed % 3 == 0 else data)) == table


@pytest.mark.parametrize("odd", ["7", "07", "+7", "7.0", "7.", "1.10", "0.00001", "1" * 17, "1e3"])
def test_plain_numbers_keep_their_spelling(files, small_blocks, odd):
    for usual in (["1", "300"], ["1.5", "2.0"], ["1.1", "2", "0.25"]):
        column = [*usual * 30, odd, *usual * 3]
        assert cells(files.read("".join(f"{cell},1\r\n" for cell in column)))["C1"] == column


@pytest.mark.parametrize(
    "odd", ["a" * 8, "b" * 16, "c" * 55, "d" * 64, "é", "a b", "007", "", "~", "x\x7f"]
)
def test_plain_words_keep_their_spelling(files, small_blocks, odd):
    column = [*["U1", "B00012345X", "u_7"] * 30, odd, "U1", odd + "z"]
    frame = files.read("id,n\n" + "".join(f"{cell},1\r\n" for cell in column))
    codes, distinct = frame.raw("id").distinct_texts()
    assert cells(frame)["id"] == column
    assert [[*distinct.tolist(), ""][code] for code in codes] == column[frame.first :][: len(frame)]
    assert len(set(distinct.tolist())) == len(distinct)


def test_ranks_may_split_anywhere_in_a_quoted_cell(files):
    for padding in range(24):
        note = '\n1,"a"\n' * 3
        quoted = note.replace('"', '""')
        text = f'n,note\n1,{"x" * padding}\n2,"b{quoted}c"\n3,5\'10"\n4,d\n'
        frame = files.read(text)
        assert cells(frame)["note"] == ["x" * padding, f"b{note}c", "5'10\"", "d"]
        lines = whole(frame.comm, [frame.where(row).split()[-1] for row in range(len(frame))])
        assert lines == ["2", "3", "10", "11"]


def test_each_rank_holds_only_its_share(files):
    text = "".join(f"{row},{row % 7}\n" for row in range(1000, 3000)).encode()
    for data in (text, gzip.compress(text)):
        assert abs(len(files.read(data)) - 2000 / files.job.comm.size) <= 1


def test_skipped_lines_are_reported(files):
    title, blank = files.read("My data\nx,y\n1,2\n\n3,4\n\n").source.notes
    assert "line 1, above the table: 'My data'" in title
    assert "2 blank lines" in blank
    assert "line 4" in blank


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        ("1,2\n3,4\n", {}, ["C1", "C2"], 2),
        ("1,2,3\n4,5,6\n", {}, ["C1", "C2", "C3"], 2),
        ("0,1,2,3,4,5\n6,7,8,9,10,11\n", {}, ["C1", "C2", "C3", "C4", "C5", "C6"], 2),
        ("red,-,a\nred,1,b\nblue,2,a\n", {}, ["C1", "C2", "C3"], 3),
        ("# a b\n1 2\n3 4\n", {}, ["a", "b"], 2),
        ("# a,b\n1,2\n3,4\n", {}, ["a", "b"], 2),
        ("3\t10:30\t1\n4\t11:15\t0\n", {}, ["C1", "C2", "C3"], 2),
        ("1,NA\n3,4\n5,6\n", {}, ["C1", "C2"], 3),
        ("7,04X,1\n8,123,2\n9,124,3\n", {}, ["C1", "C2", "C3"], 3),
        ("1,2\n3,4\n", {"header": True}, ["1", "2"], 1),
        ("a,b\n3,4\n", {"header": False}, ["C1", "C2"], 2),
        ("9,9\na,b\n3,4\n", {"skip_rows": 1}, ["a", "b"], 1),
        ("Kind,7,9\nT,2,8\nI,5,1\n", {"names": ["kind"]}, ["Kind", "7", "9"], 2),
        ("from,shop\ncolour,kind\nred,a\n", {"names": ["kind"]}, ["colour", "kind"], 1),
        ("0,1,2,3\n.5,.1,.2,1\n.3,.2,.4,0\n", {}, ["0", "1", "2", "3"], 2),
        (",a,b\n0,5,6\n1,7,8\n", {}, ["C1", "a", "b"], 2),
        ('"a" "b"\n"r1" 5 6\n"r2" 7 8\n', {}, ["C1", "a", "b"], 2),
        ("a,b\n", {"names": ["b"]}, ["a", "b"], 0),
        ("a~b\n1~2\n", {"sep": "~"}, ["a", "b"], 1),
        ("a\tb,c\n1\t2,3\n", {"sep": "\\t"}, ["a", "b,c"], 1),
        ("3 10:30,1\n4 11:15,0\n", {}, ["C1", "C2"], 2),
    ],
)
def test_the_header(files, text, options, names, rows):
    frame = files.read(text, **options)
    assert (frame.names, frame.nrows) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n" + "1,2\n" * 50 + "3\n" + "1,2,3\n" * 1, "line 52: expected 2 cells"),
        ("a,b\n" + "1,2\n" * 50 + "1,2,3\n", "line 52: expected 2 cells"),
        ("1,2\n" + "1,2,3\n" * 9, "line 1: expected 3 cells"),
        ("a,b\n" + "1,2\n" * 9 + '3,"x\n' + "1,2\n" * 9, "line 11: a quote opens"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("", "is empty"),
        (b"\x01\x02\x00\x03", "neither text"),
        (gzip.compress(b"1,2\n" * 9999)[:-20], "truncated or damaged"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused(files, content, message):
    assert message in files.refusal(content)


def test_a_given_encoding_is_checked(files):
    assert "not utf-8 text" in files.refusal(CLEAN.encode("cp1252"), encoding="UTF8")
    assert "must be utf-8" in files.refusal(CLEAN, encoding="klingon")
    assert cells(files.read(CLEAN.encode("utf-16le"), encoding="utf-16")) == TABLE


@pytest.mark.parametrize("blocks", ["small_blocks", "files"])
def test_mixed_encodings_give_the_same_ids_in_any_block(files, request, blocks):
    request.getfixturevalue(blocks)
    rows = "Zoë,Amélie,1\n".encode() * 40 + "René,„Fuß“,3\nZoë,".encode("cp1252") + "é,2\n".encode()
    table = cells(files.read(b"user,item,rating\n" + rows))
    assert table["user"] == ["Zoë"] * 40 + ["René", "Zoë"]
    assert table["item"] == ["Amélie"] * 40 + ["„Fuß“", "é"]
    assert "line 41, is not utf-8 text" in files.refusal(rows, encoding="utf-8")
    assert "line 43, is not utf-8 or windows" in files.refusal(rows + b"\x81,a,1\n")


@pytest.mark.parametrize(
    "header", ["user,item,y", '"user","item","y"', "\ufeffuser,item,y", ",item,y", "# user,item,y"]
)
def test_joined_files_lose_their_repeated_headers(files, small_blocks, header):
    frame = files.read(f"{header}\n1,a,5\n2,c,3\n3,b,4\n" * 9)
    assert list(cells(frame).values()) == [list(column) * 9 for column in ("123", "acb", "534")]
    assert "8 repeated headers (the first: " in frame.source.notes[0]
    assert whole(frame.comm, [frame.where(row) for row in range(len(frame))])[3].endswith("line 6")


def test_a_repeated_header_is_found_among_words(files, small_blocks):
    part = "user,item\n" + "".join(f"u{n},item{n % 7}\n" for n in range(60))
    assert cells(files.read(part * 3, header=True))["user"] == [f"u{n}" for n in range(60)] * 3


def test_only_a_whole_header_is_a_repeated_one(files):
    assert files.read("x,y\n1,y\nx,n\nX,Y\n", names=["y"]).nrows == 2
    assert "line 4: a second header" in files.refusal("x,y\n1,2\n3,4\ny,x\n5,6\n", names=["y"])


def test_limits(files, monkeypatch):
    monkeypatch.setattr(file, "MAX_LINE_BYTES", 2**17)
    assert "longer than the limit" in files.refusal(gzip.compress(b"1," * 2**19))
    files.job.memory = 400 * 2**20 + 1000
    rows = b"1,2\n" * 50_000
    assert "--memory" in files.refusal(rows)
    assert "--memory" in files.refusal(gzip.compress(rows))


def values(files, text, **options):
    frame = files.read(text, **options)
    return whole(frame.comm, numbers(frame, "x"))


def test_missing_values(files):
    text = "x,y\n" + "".join(f"{x},1\n" for x in ["", "NA", "NaN", "null", " ? ", "-9.0", "-", "2"])
    np.testing.assert_equal(values(files, text, na_values=["-9", "-"]), [np.nan] * 7 + [2])


def test_decimal_commas(files):
    assert values(files, "x;y\n1,5;a\n2,250;b\n3;c\n") == [1.5, 2.25, 3]
    assert values(files, "x\ty\n1,5\ta\n2,250\tb\n") == [1.5, 2.25]
    assert values(files, "x\ty\n1,500\ta\n2,250\tb\n", decimal=",") == [1.5, 2.25]
    assert files.read("1,5;2,5\n3,5;4,5\n").shape == (2, 2)


@pytest.mark.parametrize(
    "text",
    [
        'x,y\n"1,250",1\n7,2\n',
        "x;y\n1.250;1,5\n7;2\n",
        "x;y\n1.250;1\n7;2\n",
        "x,y\n5%,1\n7,2\n",
        "x,y\n1.5-,1\n7,2\n",
    ],
)
def test_dressed_numbers_are_not_guessed(files, text):
    frame = files.read(text, names=["x"])
    assert infer_type(frame, "x").kind == "number"
    with pytest.raises(InputError, match=r"line 2: .* --decimal"):
        numbers(frame, "x")


def test_types_come_from_all_rows(files, small_blocks):
    frame = files.read("x,z\n" + "1,1\n" * 300 + "2.5,b\n" * 300 + "oops,c\n")
    assert [infer_type(frame, name).kind for name in "xz"] == ["number", "text"]
    with pytest.raises(InputError, match="line 602: column 'x' holds 'oops'"):
        numbers(frame, "x")


@pytest.mark.parametrize(
    "dates",
    [
        ("1970-01-02", "1970-01-14T12:00:00Z"),
        ("02.01.1970", "14.01.1970 12:00"),
        ("1/2/1970", "1/14/1970 12:00:00 PM"),
        ("2/1/70", "14/1/70 12:00"),
        ("2 Jan 1970", "14 January 1970 12:00"),
    ],
)
def test_dates(files, dates):
    frame = files.read(f"x,y\n{dates[0]},1\n,2\n{dates[1]},3\n")
    found = whole(frame.comm, days(frame, "x", infer_type(frame, "x").date_format))
    np.testing.assert_equal(found, [1, np.nan, 13.5])


def test_ambiguous_dates(files):
    text = "x,y\n01/02/1970,1\n03/01/1970,2\n"
    with pytest.raises(InputError, match="--date-format"):
        infer_type(files.read(text), "x")
    frame = files.read(text, date_format="%d/%m/%Y")
    assert whole(frame.comm, days(frame, "x", infer_type(frame, "x").date_format)) == [31, 2]
