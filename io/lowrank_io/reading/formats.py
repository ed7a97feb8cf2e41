"""A file's format, known by its first bytes whatever its name, and the options that fit it."""

import os
import re
from collections.abc import Sequence

from lowrank_io.errors import InputError
from lowrank_io.options import declared, refuse_unused
from lowrank_io.reading.paths import Paths, expand
from lowrank_io.reading.text.dialect import content_lines, holds_libsvm
from lowrank_io.reading.text.file import TextFile, check_encoding
from lowrank_io.runtime.comm import Comm
from lowrank_io.shared_options import ReadOptions
from lowrank_io.storage.checksums import is_sealed

BINARY = {
    "HDF5": rb"\x89HDF",
    "Parquet": rb"PAR1\x15",
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
}
PACKED = {
    "a tar archive": rb".{257}ustar[\x00 ]",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "compressed with Zstandard": rb"\x28\xb5\x2f\xfd",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "compressed with Unix compress": rb"\x1f\x9d",
    "compressed twice": rb"\x1f\x8b|\xfd7zXZ|BZh[1-9]1AY",
}
FOREIGN = {
    "an Excel or other Office file": rb"\xd0\xcf\x11\xe0",
    "an Arrow or Feather file": rb"ARROW1\x00|FEA1.*\x00",
    "an ORC file": rb"ORC[\x00-\x08\n\x11].*\x00",
    "an Avro file": rb"Obj\x01",
    "an SQLite database": rb"SQLite format 3\x00",
    "a MATLAB file from before version 7.3": rb"MATLAB 5\.0 MAT",
    "a classic netCDF file": rb"CDF[\x01\x02\x05]",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an R data file": rb"RD[ABX][23]\n|X\n\x00\x00\x00",
    "an SPSS file": rb"\$FL[23]@",
    "a Stata file": rb"<stata_dta>",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60",
    "a PDF document": rb"%PDF-",
    "UTF-32 text": rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff",
}
# Text in which --sep or --skip-rows may yet find a table.
MARKED_UP = {
    "an ARFF file": rb"(\s*+%[^\n]*+)*+\s*@(?i:relation)\s",
    "JSON": rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*\[',
    "XML or HTML": rb"\s*<(?i:\?xml|!doctype|html|table)\b",
}
OF_TEXT = {"sep", "header", "skip_rows", "encoding"}
UNUSED_OPTIONS = {
    "text": {"first_index"},
    "LIBSVM": {"header", "decimal", "date_format"},
    "MatrixMarket": {*OF_TEXT, "first_index", "decimal", "date_format"},
    "HDF5": OF_TEXT,  # which may be LIBSVM text that was converted
    **dict.fromkeys(("Parquet", "npy", "npz"), OF_TEXT | {"first_index"}),
}


def check_options(comm: Comm, options: ReadOptions, inputs: Sequence[Paths]) -> None:
    """Refuse a reading option that applies to none of a command's data sets. Collective."""
    given = {o.name for o in declared(options) if getattr(options, o.name) != o.default}
    if inputs and given & set().union(*UNUSED_OPTIONS.values()):
        formats = comm.on_root(lambda: [_format_of(expand(p)[0].path, options) for p in inputs])
        unused = set.intersection(*(UNUSED_OPTIONS[found] for found in formats))
        names = dict.fromkeys("delimited text" if found == "text" else found for found in formats)
        refuse_unused(options, unused, " or ".join(names))


def _format_of(path: str, options: ReadOptions) -> str:
    found = find_format(path, bool(options.sep or options.skip_rows))
    if found != "text" or options.sep:
        return found
    file = TextFile.inspect(path, check_encoding(options.encoding))
    head = file.head(len(file.first_lines(options.skip_rows)))
    return "LIBSVM" if holds_libsvm(content_lines(file.text(head))) else found


def find_format(path: str, as_table: bool) -> str:
    """Return a key of `BINARY`, "MatrixMarket" or "text"; refuse others by their name. Local."""
    file = TextFile(path)
    if os.path.isfile(path) and is_sealed(path):  # whatever has become of its start
        return "HDF5"
    start = file.first_bytes()

    def among(signatures: dict[str, bytes]) -> str | None:
        unmarked = start.removeprefix(b"\xef\xbb\xbf")
        return next((n for n, s in signatures.items() if re.match(s, unmarked, re.DOTALL)), None)

    if found := among(PACKED):
        raise InputError(f"{path} is {found}. Unpack it first.")
    if found := among(FOREIGN) or (None if as_table else among(MARKED_UP)):
        raise InputError(f"{path} is {found}, which cannot be read. Save it as CSV or Parquet.")
    found = among(BINARY)
    if found and file.streamed:
        raise InputError(f"{path} is compressed {found}. Decompress it first.")
    if not found and b"\0" in start:
        import h5py

        found = "HDF5" if h5py.is_hdf5(path) else None  # after a user block
    banner = b"%%MatrixMarket" in start[:64].replace(b"\0", b"")  # in UTF-16 too
    return found or ("MatrixMarket" if banner else "text")
