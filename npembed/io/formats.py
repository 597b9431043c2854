"""Detect a file's format from its name or first bytes, so that an error can name it."""

import re

from npembed.core.errors import InputError
from npembed.io.atomic import PathLike
from npembed.io.text import normalize_file_name

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
RDF = (".nt", ".nq", ".ttl", ".trig", ".n3", ".rdf", ".owl", ".jsonld")

# Every format that is not delimited text, supported or not.
_SUFFIXES = {
    "Parquet": PARQUET,
    "JSON lines": JSON_LINES,
    "a workbook": WORKBOOKS,
    "RDF": RDF,
    "a model file": (".npembed", ".safetensors"),
    "an archive": (".zip", ".tar", ".tgz", ".7z", ".rar", ".zst", ".lz4"),
    "JSON": (".json", ".geojson"),
    "XML": (".xml", ".owx"),
    "HTML": (".html", ".htm"),
    "YAML": (".yaml", ".yml"),
    "GraphML": (".graphml",),
    "GEXF": (".gexf",),
    "GML": (".gml",),
    "Graphviz": (".dot", ".gv"),
    "an adjacency list": (".adjlist",),
    "Pajek": (".net",),
    "Matrix Market": (".mtx",),
    "OBO": (".obo",),
    "HDT": (".hdt",),
    "ARFF": (".arff",),
    "Arrow": (".arrow", ".feather", ".ipc"),
    "Avro": (".avro",),
    "ORC": (".orc",),
    "HDF5": (".h5", ".hdf5"),
    "a NumPy file": (".npy", ".npz"),
    "a pickle": (".pkl", ".pickle", ".pt", ".pth"),
    "a database": (".db", ".sqlite", ".sqlite3", ".duckdb", ".sql"),
    "a statistics program's file": (".rds", ".rdata", ".sav", ".dta", ".sas7bdat", ".mat"),
    "a Numbers file": (".numbers",),
    "a document": (".pdf", ".doc", ".docx"),
}
_ADVICE = {"an archive": "Unpack it first", "an adjacency list": "Convert it to an edge list, with one edge per line"}
_SIGNATURES = {
    "a zip archive or a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "compressed": rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "Parquet": rb"PAR1[\x00-\x08\x15]",
    "a database": rb"SQLite format 3",
    "a document": rb"%PDF-",
    "XML or HTML": rb"\s*<(\?xml|!(?i:doctype)|html|graphml|gexf)",
    "JSON": rb'[\s\[]*\{\s*"[^"\n]*"\s*:|\s*\[\s*\[\s*"',
    "RDF": rb"\s*(@prefix|@base|PREFIX) +\S* *<|<[^>\s]+> <[^>\s]+> [^\n]+ \.\r?\n",
}


def detect_format_by_name(path: PathLike) -> str | None:
    """Return the format that the suffix of `path` indicates, or None if it could be delimited text."""
    suffix = normalize_file_name(path).suffix
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def check_delimited_name(path: PathLike) -> None:
    """Raise InputError if the suffix of `path` indicates a format other than delimited text."""
    if format_name := detect_format_by_name(path):
        advice = _ADVICE.get(format_name, "Use CSV, TSV, Parquet, .xlsx or .jsonl")
        suffix = normalize_file_name(path).suffix
        raise InputError(f"{path} is {format_name} ({suffix}), which is not supported here. {advice}.")


def check_delimited_start(path: PathLike, start: bytes) -> None:
    """Raise InputError if the first bytes, `start`, indicate a format other than delimited text."""
    for format_name, pattern in _SIGNATURES.items():
        if re.match(pattern, start.removeprefix(b"\xef\xbb\xbf")):
            raise InputError(f"{path} is {format_name}, which does not match its suffix. Correct the suffix.")
