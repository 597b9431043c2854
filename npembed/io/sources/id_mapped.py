"""Read OpenKE and LibKGE directories: triples of ids, with the labels in two id-mapping files."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from npembed.core.errors import InputError
from npembed.io.table_reader import Block, TableReader, format_count
from npembed.io.text import clean_label, normalize_file_name, open_text


class _Convention(NamedTuple):
    library: str
    triple_file: str  # the file name template for a split
    label_file: str  # the file name template for the entity and relation mappings
    id_first: bool  # the id precedes the label in the mapping files
    order: tuple[str, str, str]


_CONVENTIONS = (
    _Convention("OpenKE", "{}2id.txt", "{}2id.txt", False, ("head", "tail", "relation")),
    _Convention("LibKGE", "{}.del", "{}_ids.del", True, ("head", "relation", "tail")),
)


def get_file_names(split: str) -> list[str]:
    """Return the file names that OpenKE and LibKGE use for `split`."""
    return [convention.triple_file.format(split) for convention in _CONVENTIONS]


def open_id_mapped_reader(path: Path, encoding: str | None) -> TableReader | None:
    """Return a reader that maps the ids in `path` to labels, or None if `path` is not named as such a file."""
    for convention in _CONVENTIONS:
        if normalize_file_name(path).name in map(convention.triple_file.format, ("train", "valid", "test")):
            return TableReader(
                str(path), _iter_blocks(path, convention, encoding), list(convention.order), has_fixed_roles=True
            )
    return None


def _iter_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield each non-empty line with its line number, and verify the line count that starts an OpenKE file."""
    declared_count = None
    line_count = 0
    with open_text(path, encoding) as file:
        for line_number, line in enumerate(file, 1):
            text = line.strip()
            if text.isdecimal() and not line_count and declared_count is None:
                declared_count = text
            elif text:
                line_count += 1
                yield line_number, text
    if declared_count not in (None, str(line_count)):
        raise InputError(
            f"{path} starts with the count {declared_count:.20}, but has {format_count(line_count, 'line')}."
        )


def _read_label_map(directory: Path, kind: str, convention: _Convention, encoding: str | None) -> dict[str, str]:
    name = convention.label_file.format(kind)
    path = next((path for path in directory.iterdir() if normalize_file_name(path).name == name), None)
    if path is None:
        raise InputError(f"A directory from {convention.library} must contain {name}, but {directory} does not.")
    labels: dict[str, str] = {}
    seen_labels = set()
    for line, text in _iter_lines(path, encoding):
        fields = text.split(maxsplit=1) if convention.id_first else text.rsplit(maxsplit=1)[::-1]
        if len(fields) < 2 or not fields[0].isdecimal():
            raise InputError(f"{path}, line {line}: expected a name and an id, but got {text!r:.80}.")
        label = clean_label(fields[1])
        if fields[0] in labels or label in seen_labels:
            raise InputError(f"{path}, line {line}: the name or the id of {text!r:.80} is used twice.")
        labels[fields[0]] = label
        seen_labels.add(label)
    return labels


def _iter_blocks(path: Path, convention: _Convention, encoding: str | None) -> Iterator[Block]:
    entities = _read_label_map(path.parent, "entity", convention, encoding)
    relations = _read_label_map(path.parent, "relation", convention, encoding)
    label_maps = [relations if role == "relation" else entities for role in convention.order]
    lines = _iter_lines(path, encoding)
    while chunk := list(islice(lines, 2**12)):
        flat_labels: list[str] = []
        for line, text in chunk:
            try:
                flat_labels += [
                    label_map[label_id] for label_map, label_id in zip(label_maps, text.split(), strict=True)
                ]
            except (KeyError, ValueError):
                raise InputError(
                    f"{path}, line {line}: expected the ids of a {', a '.join(convention.order)} from "
                    f"{convention.label_file.format('entity')} and {convention.label_file.format('relation')}, "
                    f"but got {text!r:.80}."
                ) from None
        yield Block([flat_labels[0::3], flat_labels[1::3], flat_labels[2::3]], [line for line, _ in chunk])
