"""Infer which columns contain the head, relation and tail, and a triple's time, weight or truth value."""

import re
from typing import NamedTuple

from npembed.core.errors import InputError, format_option, make_unknown_name_error
from npembed.graph.graph import LINK
from npembed.graph.reading.checks import check_brackets, check_no_adjacency_matrix, check_no_neighbor_lists
from npembed.graph.reading.header import check_names_are_not_fact, starts_with_header
from npembed.graph.reading.names import TRUTH_NAMES, infer_kind, is_id_name
from npembed.graph.reading.options import ReadOptions, is_position, parse_column_selectors
from npembed.graph.reading.other_columns import add_other_columns
from npembed.graph.reading.preprocessing import find_terminator, strip_terminator
from npembed.graph.reading.roles import (
    TRIPLE_ROLES,
    BlockSample,
    ColumnRoles,
    infer_role_by_name,
    infer_triple_by_names,
    infer_triple_by_values,
)
from npembed.graph.reading.time_columns import (
    are_years,
    describe_unusable_times,
    find_time_column,
    find_unnamed_time_column,
)
from npembed.graph.reading.values import SIGNS, are_integer_ids, are_numbers, are_times, parse_truth
from npembed.io.table_reader import Block, TableReader, format_count
from npembed.io.text import clean_label


class ColumnLayout(NamedTuple):
    """The column roles and parsing options of one table."""

    roles: ColumnRoles  # head and tail, and optionally relation, time, weight, truth, negated and direction
    first_row: list[str]
    has_header: bool  # `first_row` is a header
    names: list[str] | None
    prefixes: tuple[str, str]  # of head labels and tail labels, such as "user:"
    is_truth_guessed: bool  # a column of ones was assumed to be the truth value, with no other indication
    is_time_guessed: bool  # an unnamed column was assumed to be the time, since its first rows never decrease
    location: str  # of the first row, for messages
    terminator: str  # the punctuation that ends every line, if any
    has_integer_ids: bool  # 7.0 is the entity 7
    empty_columns: list[int]  # in the first block

    def get_role_order(self) -> list[str]:
        """Return the roles head, relation and tail in column order."""
        return sorted((role for role in TRIPLE_ROLES if role in self.roles), key=self.roles.__getitem__)


def find_layout(
    reader: TableReader, block: Block, options: ReadOptions, train_layout: ColumnLayout | None = None
) -> ColumnLayout:
    """Infer the layout from the first `block`, and add notes to `reader`. Raise InputError if it is ambiguous.

    A file without column names follows `train_layout`, the layout of the train split.
    """
    if reader.has_fixed_roles:
        options = ReadOptions(header=False)
    if len(block.columns) < 2:
        hint = f" If the separator is unusual, pass {format_option('separator')}." if reader.unit == "line" else ""
        raise InputError(
            f"{reader.format_location(block.lines[0])}: {block.columns[0][0]!r:.100} is one column, but a fact "
            f"requires a head, a tail and an optional relation.{hint}"
        )
    selectors = parse_column_selectors(options.columns)
    if reader.names == [str(index) for index in range(len(block.columns))]:  # pandas numbers unnamed columns, from 0
        reader.names = None
        selectors = {
            role: str(int(selector) + 1) if is_position(selector) else selector for role, selector in selectors.items()
        }
    if reader.unit == "line" and not reader.has_fixed_roles:
        selected_columns = [int(selector) - 1 for selector in selectors.values() if is_position(selector)]
        check_brackets(reader, block, selected_columns if selectors else None)
    terminator = (train_layout and train_layout.terminator) or find_terminator(reader, block)
    block = strip_terminator(block, terminator)
    header = options.header
    if reader.names:
        if not header:
            check_names_are_not_fact(reader, block, reader.names)
        header = False
    elif header is None:
        repeats_header = (
            train_layout is not None and train_layout.has_header and train_layout.first_row == _get_first_row(block)
        )
        header = repeats_header or not all(map(is_position, selectors.values())) or starts_with_header(reader, block)
    sample = _sample_block(reader, block, header)

    if selectors:
        roles = _resolve_selectors(sample, selectors)
    elif train_layout and _follows_train_roles(sample, train_layout):
        roles = _copy_train_roles(sample, train_layout)
    else:
        check_no_adjacency_matrix(sample)
        roles = infer_triple_by_names(sample) or infer_triple_by_values(sample, sample.used_columns)
    endpoints = zip(block.columns[roles["head"]], block.columns[roles["tail"]], strict=True)
    node_rows = [row for row, (head, tail) in enumerate(endpoints) if row and not head and not tail]
    if node_rows:  # node rows carry no information about the edge columns
        sample = _sample_block(reader, block.drop_rows(node_rows), header)
    is_time_guessed = False
    if not selectors and train_layout:
        _copy_train_time(sample, roles, train_layout)
    elif not selectors:
        is_time_guessed = _add_unnamed_time(sample, block, roles)
    add_other_columns(sample, roles, has_selection=bool(selectors))
    if not selectors and not reader.has_fixed_roles:
        check_no_neighbor_lists(sample, roles)

    # A split may have the columns movieId, userId where train has userId, movieId.
    if train_layout and any(train_layout.prefixes) and _get_kind_prefixes(sample, roles)[::-1] == train_layout.prefixes:
        roles |= {"head": roles["tail"], "tail": roles["head"]}
    _note_roles(sample, roles, block.lines[0], header)
    if not selectors and "time" not in roles:
        reader.notes += describe_unusable_times(sample, roles)
    shared_ids = options.shared_ids
    if shared_ids is None and re.match(r"% *bip\b", reader.preamble):  # KONECT has a separate id range for each side
        shared_ids = False
    if train_layout and not reader.has_fixed_roles:
        prefixes = train_layout.prefixes
    else:
        prefixes = _choose_prefixes(sample, roles, shared_ids)
    is_truth_guessed = "truth" in roles and _is_truth_guessed(sample, roles["truth"], selectors)
    has_integer_ids = not reader.has_fixed_roles and are_integer_ids(
        sample.values[roles["head"]] | sample.values[roles["tail"]]
    )
    return ColumnLayout(
        roles,
        sample.first_row,
        header,
        sample.names,
        prefixes,
        is_truth_guessed,
        is_time_guessed,
        reader.format_location(block.lines[0]),
        terminator,
        has_integer_ids,
        empty_columns=[index for index in range(len(sample.first_row)) if index not in sample.used_columns],
    )


def _get_first_row(block: Block) -> list[str]:
    return [clean_label(column[0]) for column in block.columns]


def _sample_block(reader: TableReader, block: Block, header: bool) -> BlockSample:
    first_row = _get_first_row(block)
    values = [set(map(clean_label, set(column))) - {""} for column in block.columns]
    names = list(map(clean_label, reader.names)) if reader.names else None
    if header:
        names = first_row
        values = [column - {name} for column, name in zip(values, first_row, strict=True)]
    used_columns = [index for index, column in enumerate(values) if column or (names and names[index])]
    is_pair_file = used_columns[:2] == [0, 1] and reader.unit == "line"
    if len(used_columns) < 3 <= len(first_row) and not is_pair_file:
        used_columns = [0, 1, 2]  # so that the error reports the missing field
    elif len(used_columns) < 2:
        used_columns = [0, 1]
    return BlockSample(reader, first_row, names, values, used_columns, len(block.lines) - header)


def _resolve_selectors(sample: BlockSample, selectors: dict[str, str]) -> ColumnRoles:
    roles = {role: _resolve_selector(sample, selector) for role, selector in selectors.items()}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"{format_option('columns')} selects a column twice: {', '.join(selectors.values())}.")
    if "fourth" in roles:
        column = roles.pop("fourth")
        is_truth = None not in map(parse_truth, sample.values[column])
        is_time = find_time_column(sample, [column]) is not None
        roles[infer_role_by_name(sample, column) or ("time" if is_time else "truth" if is_truth else "weight")] = column
    return roles


def _resolve_selector(sample: BlockSample, selector: str) -> int:
    source = sample.reader.source
    if is_position(selector):
        if not 1 <= int(selector) <= len(sample.first_row):
            raise InputError(f"{source} has no column {selector}: positions must be from 1 to {len(sample.first_row)}.")
        return int(selector) - 1
    if not sample.names:
        raise InputError(
            f"{source} has no header. Select columns by position, such as {format_option('columns', '1,2,3')}."
        )
    matches = [index for index, name in enumerate(sample.names) if name == selector]
    matches = matches or [index for index, name in enumerate(sample.names) if name.casefold() == selector.casefold()]
    if len(matches) > 1:
        raise InputError(f"{source} has {len(matches)} columns named {selector!r}. Select one by position.")
    if not matches:
        raise InputError(f"{source}: {make_unknown_name_error('column', selector, sample.names)}")
    return matches[0]


def _follows_train_roles(sample: BlockSample, train_layout: ColumnLayout) -> bool:
    """Return whether `sample` has train's roles by position. Python rows are otherwise in the default order."""
    if train_layout.names or sample.names:
        return False
    has_same_width = len(sample.first_row) == len(train_layout.first_row)
    return sample.reader.unit == "line" or ("time" in train_layout.roles and has_same_width)


def _copy_train_time(sample: BlockSample, roles: ColumnRoles, train_layout: ColumnLayout) -> None:
    """Add the column with the name or else the position of train's time to `roles`, even if it has few values."""
    column = train_layout.roles.get("time")
    if column is not None and train_layout.names and sample.names:
        name = train_layout.names[column]
        column = sample.names.index(name) if name in sample.names else None
    elif sample.names or column not in sample.used_columns or sample.values[column] <= SIGNS.keys():
        return
    if column is not None and column not in roles.values():
        roles["time"] = column


def _add_unnamed_time(sample: BlockSample, block: Block, roles: ColumnRoles) -> bool:
    """Add an unnamed column of years or steps to `roles`. Return whether the later rows must confirm it."""
    other_columns = [column for column in sample.used_columns if column not in roles.values()]
    if "relation" not in roles or find_time_column(sample, other_columns) is not None:
        return False
    column = find_unnamed_time_column(sample, block, [index for index in other_columns if index > max(roles.values())])
    if column is None:
        return False
    roles["time"] = column
    return not are_years(sample.values[column])


def _copy_train_roles(sample: BlockSample, train_layout: ColumnLayout) -> ColumnRoles:
    roles = {role: column for role, column in train_layout.roles.items() if role in TRIPLE_ROLES}
    if max(roles.values()) >= len(sample.first_row):
        raise InputError(
            f"{sample.reader.source} has {len(sample.first_row)} columns, but {train_layout.location} has more."
        )
    weight = train_layout.roles.get("weight")
    if weight in sample.used_columns and not sample.values[weight] <= SIGNS.keys():
        roles["weight"] = train_layout.roles["weight"]
    return roles


def _is_truth_guessed(sample: BlockSample, column: int, selectors: dict[str, str]) -> bool:
    is_stated = "truth" in selectors or "fourth" in selectors or sample.get_name(column) in TRUTH_NAMES
    return bool(selectors or sample.names) and not is_stated and all(map(parse_truth, sample.values[column]))


def _note_roles(sample: BlockSample, roles: ColumnRoles, line: int, header: bool) -> None:
    reader = sample.reader
    if reader.has_fixed_roles:
        return
    description = ", ".join(
        f"{role} {sample.describe_column(roles[role])}" for role in (*TRIPLE_ROLES, "weight", "time") if role in roles
    )
    if "relation" not in roles:
        description += f"; every fact has the relation {LINK!r}"
    if header:
        reader.notes.append(f"{reader.format_location(line)} is a header: {description}.")
    elif (
        "weight" in roles
        or "time" in roles
        or "relation" not in roles
        or (not sample.names and roles["relation"] != sample.used_columns[1])
    ):
        reader.notes.append(f"{reader.source}: {description}.")
    ignored_columns = [sample.describe_column(index) for index in sample.used_columns if index not in roles.values()]
    if ignored_columns and (sample.names or any(are_times(sample.values[index]) for index in sample.used_columns)):
        names = ", ".join(ignored_columns)
        reader.notes.append(f"{reader.source}: ignored {format_count(len(ignored_columns), 'column')}: {names:.200}.")


def _get_kind_prefixes(sample: BlockSample, roles: ColumnRoles) -> tuple[str, ...]:
    if not sample.names:
        return ()
    return tuple(f"{infer_kind(sample.names[roles[role]])}:" for role in ("head", "tail"))


def _choose_prefixes(sample: BlockSample, roles: ColumnRoles, shared_ids: bool | None) -> tuple[str, str]:
    """Return label prefixes that separate the ids of two types, such as user 24 and movie 24, or two empty strings."""
    names = [sample.names[roles[role]] if sample.names else "" for role in ("head", "tail")]
    head, tail = map(infer_kind, names)
    kinds_differ = not head.endswith(tail) and not tail.endswith(head)  # author and coauthor are the same type
    if shared_ids is False:
        return (f"{head}:", f"{tail}:") if kinds_differ else ("head:", "tail:")
    heads = sample.values[roles["head"]]
    tails = sample.values[roles["tail"]]
    are_ids = are_numbers(heads | tails) or (all(map(is_id_name, names)) and bool(heads & tails))
    if shared_ids or not kinds_differ or not are_ids:
        return "", ""
    sample.reader.notes.append(
        f"{sample.reader.source}: the ids in {names[0]!r} and {names[1]!r} were read as different types, with labels "
        f"such as {head}:{min(heads, default=1)} and {tail}:{min(tails, default=1)}. "
        f"If they are the same entities, pass {format_option('shared_ids', True)}."
    )
    return f"{head}:", f"{tail}:"
