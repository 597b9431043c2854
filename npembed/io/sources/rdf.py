"""Read RDF in any syntax with pyoxigraph. Referenced resources are never fetched."""

import hashlib
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from npembed.core.errors import InputError, format_option, import_optional
from npembed.io.atomic import PathLike
from npembed.io.table_reader import Block, TableReader, format_count
from npembed.io.text import clean_label, normalize_file_name, open_text

_RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
# Relative IRIs require a base. It is removed after parsing, so <Ada> is "Ada" and </Ada> is "/Ada" in any file.
_BASE = "npembed://base/~/~/~/"
_RELATIVE_PREFIXES = {
    _BASE: "",
    "npembed://base/~/~/": "../",
    "npembed://base/~/": "../../",
    "npembed://base": "",
    "npembed:": "",
}
_RANDOM_ID = re.compile("[0-9a-f]{24,}")
_RANDOM_BLANK_NODE = re.compile(rf"_:({_RANDOM_ID.pattern})(?!\S)")


def open_rdf_reader(path: PathLike, encoding: str | None, literals: bool) -> TableReader:
    """Return a reader for the triples of all graphs in `path`. Literal objects are included if `literals` is true."""
    reader = TableReader(str(path), iter(()), ["subject", "predicate", "object"], unit="triple", has_fixed_roles=True)
    reader.blocks = _iter_blocks(reader, path, encoding, literals)
    return reader


class _TermLabeler:
    """Maps RDF terms to labels. A literal keeps its quotes, language and type, which distinguish it from an IRI."""

    def __init__(self, oxigraph: Any, path: PathLike, encoding: str | None) -> None:
        self._oxigraph = oxigraph
        self._path = path
        self._encoding = encoding
        self._blank_node_indices: dict[str, int] = {}

    def __call__(self, term: Any) -> str:
        if isinstance(term, self._oxigraph.NamedNode):
            return _remove_base_iri(term.value)
        if isinstance(term, self._oxigraph.Literal):
            return str(term)
        # A blank node, or a triple term that may contain blank nodes at any depth.
        return _RANDOM_BLANK_NODE.sub(self._label_blank_node, str(term))

    def _label_blank_node(self, match: re.Match[str]) -> str:
        """Replace the parser's random id for `[]` by a label that is deterministic and unique to this file."""
        digest, written_ids = self._digest_and_written_ids
        if match[1] in written_ids:
            return match[0]
        index = self._blank_node_indices.setdefault(match[1], len(self._blank_node_indices) + 1)
        return f"[{digest}-{index}]"

    @cached_property
    def _digest_and_written_ids(self) -> tuple[str, set[str]]:
        digest = hashlib.sha256()
        written_ids: set[str] = set()
        with open_text(self._path, self._encoding) as file:
            for line in file:
                digest.update(line.strip().encode())
                written_ids.update(_RANDOM_ID.findall(line))
        return digest.hexdigest()[:12], written_ids


def _remove_base_iri(iri: str) -> str:
    if not iri.startswith("npembed:"):
        return iri
    base = next(base for base in _RELATIVE_PREFIXES if iri.startswith(base))
    return _RELATIVE_PREFIXES[base] + iri.removeprefix(base) or "<>"


def _iter_statements(oxigraph: Any, path: PathLike, encoding: str | None) -> Iterator[Any]:
    suffix = normalize_file_name(path).suffix
    with open_text(path, encoding) as file:
        if suffix == ".owl":  # this suffix does not determine the syntax
            binary_file: Any = file.buffer
            suffix = ".rdf" if re.search(rb"<\?xml|<rdf:RDF|xmlns", binary_file.peek(1024)) else ".ttl"
        syntax = oxigraph.RdfFormat.from_extension(suffix[1:])
        # Turtle's parser reads N-Triples too, and allows relative IRIs.
        parser = oxigraph.RdfFormat.TURTLE if suffix == ".nt" else syntax
        try:
            quads = oxigraph.parse(file, parser, base_iri=_BASE)
            if suffix == ".n3":  # the triples of a quoted formula, { ... }, are in a named graph and are not asserted
                quads = (quad for quad in quads if isinstance(quad.graph_name, oxigraph.DefaultGraph))
            yield from quads
        except SyntaxError as error:
            raise InputError(f"{path} is not valid {syntax.name}: {error}") from error


def _iter_blocks(reader: TableReader, path: PathLike, encoding: str | None, literals: bool) -> Iterator[Block]:
    oxigraph = import_optional("pyoxigraph", "rdf")
    get_label = _TermLabeler(oxigraph, path, encoding)
    statements = enumerate(_iter_statements(oxigraph, path, encoding), 1)
    english_named_labels: set[str] = set()
    ignored_count = 0
    while chunk := list(islice(statements, 2**12)):
        flat_labels: list[str] = []
        statement_numbers = []
        for statement_number, statement in chunk:
            subject = get_label(statement.subject)
            predicate = get_label(statement.predicate)
            value = statement.object
            if isinstance(value, oxigraph.Literal):
                if predicate == _RDFS_LABEL:
                    _add_name(reader.readable_names, english_named_labels, clean_label(subject), value)
                if not literals:
                    ignored_count += predicate != _RDFS_LABEL
                    continue
            flat_labels += subject, predicate, get_label(value)
            statement_numbers.append(statement_number)
        if statement_numbers:
            yield Block([flat_labels[0::3], flat_labels[1::3], flat_labels[2::3]], statement_numbers)
    if ignored_count:
        reader.notes.append(
            f"{path}: ignored {format_count(ignored_count, 'triple')} whose object is a literal value. "
            f"To read literals as entities, pass {format_option('literals', True)}."
        )


def _add_name(names: dict[str, str], english_named_labels: set[str], label: str, literal: Any) -> None:
    """Add `literal` to `names`. The first English or untagged name has priority, and otherwise the first name."""
    name = clean_label(literal.value)
    if not name or label in english_named_labels:
        return
    if (literal.language or "en").partition("-")[0] == "en":
        english_named_labels.add(label)
        names[label] = name
    else:
        names.setdefault(label, name)
