"""Reads delimited and LIBSVM files, each rank parsing its own range of the bytes."""

import os
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import narrowed
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.reading.paths import DataFile
from lowrank_io.reading.pieces import (
    REMEDY,
    common_names,
    inspect_all,
    join_columns,
    split_files,
    with_partitions,
)
from lowrank_io.reading.text.byte_ranges import ByteRange, place_ranges
from lowrank_io.reading.text.dialect import (
    Dialect,
    content_lines,
    find_dialect,
    holds_libsvm,
    is_one_word,
)
from lowrank_io.reading.text.earlier import fitting_options
from lowrank_io.reading.text.file import TextFile, check_encoding, count
from lowrank_io.runtime.memory import BASE_BYTES, format_size, keep_freed_memory
from lowrank_io.runtime.progress import Advance
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.columns import Numbers, join
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import Numbered
from lowrank_io.table.source import Recorded, Run, Source, TextForm

BYTES_PER_CELL = 12  # of memory: between an integer's 4, twice while joining, and a string's 16
BYTES_PER_PAIR = 24
JOINING = 1.5  # times what has been parsed, while the blocks are joined
SCRATCH_BYTES = 12 * 2**20  # that parsing a block takes and gives back


@dataclass
class Plan:
    """What the first lines of a file say about the rest."""

    data: DataFile
    file: TextFile
    dialect: Dialect | None  # None for LIBSVM
    offset: int  # where the rows start
    line: int
    size: int  # bytes from there on; a lower bound for a compressed file on one rank
    expansion: float  # bytes of memory for a byte of text
    skipped: list[str]
    form: TextForm


def read_text(
    job: Job,
    files: Sequence[DataFile],
    options: ReadOptions,
    names: Sequence[str],
    source: Source,
    advance: Advance,
    recorded: Recorded,
) -> Frame:
    """Collective."""
    comm, earlier = job.comm, TextForm(**recorded.get("form", {}))
    # A file with few rows may not show that it has a header, so the largest one teaches the names.
    largest = comm.on_root(lambda: max(files, key=lambda file: os.path.getsize(file.path)))
    leader = comm.on_root(lambda: _plan(largest, options, earlier, names, comm.size > 1))
    if leader and leader.dialect and leader.dialect.named:
        names = leader.dialect.names

    def plan_of(file: DataFile) -> Plan | None:
        if file == largest:
            return leader
        return _plan(file, options, earlier, names, comm.size > 1, leader)

    found = inspect_all(comm, plan_of, files)
    plans = [plan for plan in found if plan]
    if not plans:
        raise InputError(f"{source.name} is empty.")
    source.notes += [
        f"Skipped {f.path}: it is empty." for f, p in zip(files, found, strict=True) if not p
    ]
    source.notes += [note for plan in plans for note in plan.skipped]
    for note in source.notes:
        job.progress.warn(note)
    need = min(_need(plans), source.sample_bytes) / comm.size
    job.require_memory(need, f"Reading {source.name}", REMEDY)
    source.untyped, source.form = True, (leader or plans[0]).form
    if plans[0].dialect:
        return _read_delimited(job, plans, source, advance, recorded)
    return _read_libsvm(job, plans, source, advance)


def _need(plans: list[Plan]) -> float:
    return sum(plan.size * plan.expansion for plan in plans)


def _plan(
    data: DataFile,
    options: ReadOptions,
    earlier: TextForm,
    names: Sequence[str],
    exact_size: bool,
    leader: Plan | None = None,
) -> Plan | None:
    encoding, asked = check_encoding(options.encoding), options
    file = TextFile.inspect(data.path, encoding, earlier.encoding)
    options = fitting_options(file, options, earlier)
    above = file.first_lines(options.skip_rows)
    offset = len(above)
    form = TextForm(
        header=earlier.header if options.header is None else options.header,
        encoding=encoding or earlier.encoding,
        skip_rows=options.skip_rows,
        skipped_checksum=zlib.crc32(above),
    )
    head = file.head(offset)
    text = file.text(head, options.skip_rows + 1)
    lines = text.split("\n")
    content = content_lines(text)
    libsvm = not options.sep and holds_libsvm(content)
    if leader and content and libsvm == bool(leader.dialect):
        if libsvm or not all(map(is_one_word, content)):
            raise InputError(f"{leader.data.path} and {data.path} are not of one format.")
        libsvm = True
    dialect, skipped, line = None, [], options.skip_rows + 1
    if options.skip_rows != asked.skip_rows:
        skipped.append(f"Skipped {data.path} up to line {options.skip_rows}, as in training.")
    if libsvm:
        cost = BYTES_PER_PAIR * count(head, b":")
    else:
        if not (dialect := find_dialect(text, data.path, options, names, earlier)):
            return None
        if leader and not leader.dialect:
            return None
        form.separator, form.width = dialect.separator, len(dialect.names)
        form.sep = dialect.separator if options.sep else None
        form.names = dialect.names if dialect.named else ()
        skipped += [
            f"Skipped {data.path}, line {line + index}, above the table: "
            f"{lines[index].strip()[:60]!r}."
            for index in dialect.skipped
        ]
        offset += sum(len(raw) + 1 for raw in head.split(b"\n")[: dialect.body])
        line += dialect.body
        cost = BYTES_PER_CELL * len(dialect.names) * count(head, b"\n")
    size = file.size() if exact_size or not file.streamed else os.path.getsize(data.path) + offset
    size, expansion = max(size - offset, 0), cost / len(head)
    return Plan(data, file, dialect, offset, line, size, expansion, skipped, form)


def _parse_ranges[T](
    job: Job,
    plans: list[Plan],
    parse: Callable[[Plan, range, bytes], T],
    source: Source,
    advance: Advance,
) -> list[tuple[int, T]]:
    """Return this rank's parsed blocks, each with the index of its file. Collective."""
    ranges = split_files(job.comm, [plan.size for plan in plans])
    byte_ranges = {}
    for index, part in ranges.items():
        plan = plans[index]
        stop = plan.offset + part.stop if part.stop < plan.size else None
        separator = plan.dialect.separator if plan.dialect else None
        start = plan.offset + part.start
        byte_ranges[index] = ByteRange(plan.file, start, stop, plan.line, separator)
    place_ranges(job.comm, byte_ranges)
    parsed, done = [], 0
    keep_freed_memory(SCRATCH_BYTES)
    stride = 1 + int(_need(plans) / source.sample_bytes)
    scanned: list[int] = []

    def sampled(byte_range: ByteRange) -> Iterator[tuple[range, bytes]]:
        """Only a scan can tell where a record begins, but few need to be parsed."""
        for lines, block in byte_range.records():
            if len(scanned) % stride == 0:
                yield lines, block
            scanned.append(len(block))

    with job.comm.agree_on_errors():
        for index, byte_range in byte_ranges.items():
            plan, records = plans[index], sampled(byte_range)
            while batch := list(islice(records, job.threads.count)):
                done += (size := sum(len(block) for _, block in batch))
                if BASE_BYTES + JOINING * job.held() + size * plan.expansion > job.memory:
                    raise InputError(
                        f"Reading {plan.data.path} needs more than the {format_size(job.memory)} "
                        f"that a rank has. {REMEDY} If more is free, say so with --memory."
                    )
                for result in job.threads.map(partial(_attempt, parse, plan), batch):
                    if isinstance(result, InputError):
                        raise result
                    parsed.append((index, result))
                advance(stride * done / sum(map(len, ranges.values())))
    if stride > 1:
        source.share = job.comm.sum(done) / job.comm.sum(sum(scanned))
    return parsed


def _attempt[T](
    parse: Callable[[Plan, range, bytes], T], plan: Plan, record: tuple[range, bytes]
) -> T | InputError:
    """Threads finish in any order, and the first faulty line is the one to name."""
    try:
        return parse(plan, *record)
    except InputError as error:
        return error


def _read_delimited(
    job: Job, plans: list[Plan], source: Source, advance: Advance, recorded: Recorded
) -> Frame:
    from lowrank_io.reading.text.delimited import PLAIN_WIDTH, Rows, parse_block
    from lowrank_io.table.vocabulary import Vocabulary

    comm, dialects = job.comm, [plan.dialect for plan in plans if plan.dialect]
    names = common_names([plan.data for plan in plans], [dialect.names for dialect in dialects])
    proven = "".join(sorted(set().union(*(dialect.marks for dialect in dialects))))
    source.decimal = source.decimal or proven or None
    usual = "."
    if dialects[0].separator == ";":
        usual = "," if any(dialect.marked for dialect in dialects) else ".,"
    source.marks = source.decimal or usual
    source.recall(recorded)  # before parsing, which makes numbers of plain cells
    for dialect in dialects:
        dialect.marks = set(source.marks)

    vocabularies = [Vocabulary() for _ in range(PLAIN_WIDTH)]

    def parse(plan: Plan, lines: range, block: bytes) -> Rows:
        assert plan.dialect
        return parse_block(plan.file, plan.dialect, lines, block, vocabularies)

    pieces, blank, headers = [], [], []
    for index, rows in _parse_ranges(job, plans, parse, source, advance):
        data = plans[index].data
        pieces.append(with_partitions(data, names[index], rows.columns, len(rows.lines)))
        rows.columns.clear()
        source.runs.append(Run(data.path, "line", rows.lines))
        blank += [f"{data.path}, line {line}" for line in rows.blank]
        headers += [f"{data.path}, line {line}" for line in rows.headers]
    columns = join_columns(names[0], pieces)
    for kind, places in (("blank line", blank), ("repeated header", headers)):
        if total := comm.sum(len(places)):
            first = next(lines[0] for lines in comm.allgather(places[:1]) if lines)
            plural = "s" if total > 1 else ""
            source.notes.append(f"Skipped {total:,} {kind}{plural} (the first: {first}).")
            job.progress.note(source.notes[-1])
    for name in reversed(dialects[0].names[dialects[0].needed :]):
        if comm.any(not columns[name].missing().all()):
            break
        del columns[name]
        source.trailing = True
    source.first_row = dialects[0].first_row if len(plans) == 1 else ()
    return Frame(comm, columns, named=dialects[0].named, source=source)


def _read_libsvm(job: Job, plans: list[Plan], source: Source, advance: Advance) -> Frame:
    from lowrank_io.reading.text.libsvm import SparseRows, parse_block

    def parse(plan: Plan, lines: range, block: bytes) -> SparseRows:
        return parse_block(plan.data.path, lines.start, block)

    comm, parsed = job.comm, _parse_ranges(job, plans, parse, source, advance)
    source.runs = [Run(plans[index].data.path, "line", rows.lines) for index, rows in parsed]
    blocks = [rows for _, rows in parsed]
    indices = np.concatenate([np.empty(0, np.int32), *(rows.indices for rows in blocks)])
    values = np.concatenate([np.empty(0), *(rows.values for rows in blocks)])
    indptr = np.concatenate([[0], *(rows.lengths for rows in blocks)]).cumsum()
    first_index = comm.min(int(indices.min(initial=int(source.first_index != 0))))
    if source.first_index == 1 and first_index == 0:
        raise InputError(f"{source.name} holds the index 0, and --first-index is 1.")
    width = comm.max(int(indices.max(initial=0))) + 1 - first_index
    indices -= first_index
    matrix = csr.matrix(values, indices, narrowed(indptr), width)
    labels = join([Numbers(np.empty(0)), *(rows.labels for rows in blocks)])
    assert isinstance(labels, Numbers)
    labels.spellings = dict(ChainMap(*comm.allgather(labels.spellings)))
    return Frame(comm, {"C1": labels}, matrix, Numbered(width, first_index), "C1", False, source)
