"""Rewrite blocks so that each field contains one value: strip line terminators and expand attribute dictionaries."""

import ast
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from npembed.core.errors import InputError
from npembed.graph.reading.names import find_roles
from npembed.io.sources.frames import format_value
from npembed.io.table_reader import Block, TableReader, to_string_list

_TERMINATORS = ".;,"
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")  # the repr of a NumPy scalar, such as np.float64(0.5)


def find_terminator(reader: TableReader, block: Block) -> str:
    """Return the punctuation that ends the lines of `block` without being part of a label, or ""."""
    if reader.unit != "line" or reader.has_fixed_roles:
        return ""
    first_value, *later_values = (value.strip() for value in block.columns[-1])
    values = set(later_values or [first_value]) - {""}  # the first row may be a header
    if any(value.endswith(("> .", ">.")) for value in values):
        return "."
    for terminator in _TERMINATORS:
        if not values or not all(value.endswith(terminator) for value in values):
            continue
        is_separate_field = values == {terminator} and len(block.columns) > 3
        is_detached = is_separate_field or all(value.endswith(f" {terminator}") for value in values)
        # "Acme Inc." keeps its period, unless the heads show that labels have none.
        heads = set(block.columns[0])
        stems = {value[:-1].rstrip() for value in values}
        if (is_detached and first_value.endswith(terminator)) or len(stems & heads) > len(values & heads) + 1:
            return terminator
    return ""


def strip_terminator(block: Block, terminator: str) -> Block:
    """Remove `terminator` from the end of each value in the last column."""
    if not terminator:
        return block
    values = [value.rstrip().removesuffix(terminator).rstrip() for value in to_string_list(block.columns[-1])]
    return Block([*block.columns[:-1], values], block.lines)


def expand_attributes(reader: TableReader) -> None:
    """Replace a last column of dictionaries, as networkx writes it, by one named column per key, in place."""
    first_block = next(reader.blocks, None)
    if first_block is None:
        return
    reader.blocks = chain([first_block], reader.blocks)
    if reader.has_fixed_roles or len(first_block.columns) < 3:
        return
    texts = first_block.columns[-1]
    has_header = not reader.names and _parse_attributes(texts[0]) is None
    attributes = []
    for text in dict.fromkeys(texts[has_header:]):
        if (parsed := _parse_attributes(text)) is None:
            return
        attributes.append(parsed)
    names = [column[0] for column in first_block.columns] if has_header else reader.names or []
    if not any(texts[has_header:]) or find_roles(names).get("tail") == [len(names) - 1]:
        return

    column_count = len(first_block.columns) - 1
    if all(map(str.isdecimal, names)):
        names = ["source", "target"] if column_count == 2 else [f"column {index + 1}" for index in range(column_count)]
    keys = list(dict.fromkeys(chain.from_iterable(attributes)))
    next(reader.blocks)
    blocks = chain([first_block.drop_rows([0] if has_header else [])], reader.blocks)
    reader.names = [*names[:column_count], *keys]
    reader.blocks = _expand_blocks(reader, blocks, keys)


def _expand_blocks(reader: TableReader, blocks: Iterator[Block], keys: list[str]) -> Iterator[Block]:
    for block in blocks:
        texts = to_string_list(block.columns[-1])
        attributes_by_text = {}
        for text in dict.fromkeys(texts):
            attributes = _parse_attributes(text)
            if attributes is None or not attributes.keys() <= set(keys):
                raise InputError(
                    f"{reader.format_location(block.lines[texts.index(text)])}: expected a dictionary of edge "
                    f"attributes with the keys of the first rows, {keys!r:.100}, but got {text!r:.100}."
                )
            attributes_by_text[text] = attributes
        columns = [[format_value(attributes_by_text[text].get(key)) for text in texts] for key in keys]
        yield Block([*block.columns[:-1], *columns], block.lines)


def _parse_attributes(text: str) -> dict[str, Any] | None:
    """Parse a dictionary in JSON or Python syntax. Return {} for empty text, and None for any other value."""
    if not text.startswith("{"):
        return None if text else {}
    try:
        value = json.loads(text) if text.startswith('{"') else ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else None
