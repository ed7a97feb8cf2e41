import locale
import random
import subprocess
from contextlib import suppress

import numpy as np
import pytest

from lowrank_io.errors import InputError
from lowrank_io.reading.text.libsvm import parse_block
from tests.data_files import cells, dense

UNTIDY = "# comment\n+1 qid:3 3:2.5\t1:-1e2 # note 9:9\r\n\n-1\n1.0 2:.5 \n"


@pytest.mark.distributed
def test_untidy_lines(files):
    frame = files.read(UNTIDY)
    assert dense(frame.comm, frame.matrix).tolist() == [[-100, 0, 2.5], [0, 0, 0], [0, 0.5, 0]]
    assert cells(frame) == {"C1": ["+1", "-1", "+1"]}
    assert (frame.label_name, frame.names) == ("C1", ["C1", "C2", "C3", "C4"])


@pytest.mark.distributed
def test_numbers_are_read_exactly(files, small_blocks):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5)) * 10.0 ** rng.integers(-9, 9, (60, 5))
    words = [[format(x, rng.choice([".17g", ".6f", ".3e", ".15g"])) for x in row] for row in X]
    text = "".join("1 " + " ".join(f"{j}:{w}" for j, w in enumerate(row)) + "\n" for row in words)
    frame = files.read(text)
    assert dense(frame.comm, frame.matrix).tolist() == [list(map(float, row)) for row in words]


@pytest.mark.distributed
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:1 5:1 2:3", "an index is repeated"),
        ("1 2:x", "found '2:x'"),
        ("1 2: 3", "found '2:'"),
        ("1 2:1e999", "finite"),
        ("1 -2:1", "found '-2:1'"),
        ("cat 2:1", "the label 'cat'"),
        ("1,2 2:1", "Multilabel"),
        (f"1 {2**40}:1", "above the limit"),
    ],
)
def test_a_faulty_line_is_named(files, line, message):
    refusal = files.refusal("1 1:1\n" * 20 + f"{line}\n" + "1 1:1\n" * 5 + "bad\n")
    assert "line 21: " in refusal
    assert message in refusal


@pytest.mark.distributed
def test_the_locale_does_not_change_a_number(files, monkeypatch):
    def build(path):
        with suppress(OSError):
            subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", path], check=False)

    if not files.make("de_DE", build).exists():
        pytest.skip("needs localedef and the source of a German locale")
    monkeypatch.setenv("LOCPATH", str(files.folder))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "de_DE")
    try:
        assert locale.localeconv()["decimal_point"] == ","
        frame = files.read("1 1:1.5e-3 2:0.12345678901234567\n")
        assert "found '1:,5'" in files.refusal("1 1:1\n1 1:,5\n")
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)
    assert dense(frame.comm, frame.matrix).tolist() == [[1.5e-3, 0.12345678901234567]]


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.randint(0, 2)] = rng.choices(
            b" \n:#.-+e019qn,\xff\0", k=rng.randint(0, 2)
        )
    return bytes(data)


def test_a_mutated_block_is_refused_or_read_as_python_reads_it():
    rng, read = random.Random(0), 0
    for _ in range(3000):
        data = mutate(rng, UNTIDY.encode()) + b"\n"
        try:
            rows = parse_block("f", 1, data)
        except InputError as error:
            assert str(error).startswith("f, line ")
            continue
        lines = [line.split(b"#")[0].replace(b"\0", b" ").split() for line in data.split(b"\n")]
        pairs = [
            sorted(
                (int(w.split(b":")[0]), float(w.split(b":")[1]))
                for w in line
                if b":" in w and w[:4] != b"qid:"
            )
            for line in lines
            if line
        ]
        assert rows.lengths.tolist() == list(map(len, pairs))
        assert list(zip(rows.indices, rows.values, strict=True)) == sum(pairs, [])  # noqa: RUF017
        read += 1
    assert read > 300


@pytest.mark.distributed
def test_a_mutated_file_gives_data_or_one_error_on_all_ranks(files):
    rng = random.Random(1)
    for _ in range(40):
        try:
            outcome = files.read(mutate(rng, 3 * UNTIDY.encode())).shape
        except InputError as error:
            outcome = str(error)
            assert str(files.folder) in outcome
        assert len(set(files.job.comm.allgather(outcome))) == 1
