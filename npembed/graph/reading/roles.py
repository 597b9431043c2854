"""Infer the role of each column from its name, or else from its values."""

from typing import NamedTuple

from npembed.core.errors import InputError, format_option
from npembed.graph.reading.names import (
    DIRECTED_FLAG_NAMES,
    METADATA_NAMES,
    NEGATION_NAMES,
    TIME_NAMES,
    TRUTH_NAMES,
    UNDIRECTED_FLAG_NAMES,
    WEIGHT_NAMES,
    find_roles,
    is_id_name,
    is_kind_name,
    normalize_name,
    split_words,
)
from npembed.graph.reading.values import (
    DIRECTION_WORDS,
    are_fractions,
    are_integers,
    are_nearly_unique,
    are_numbers,
    are_quantities,
    are_times,
    has_high_cardinality,
    have_digits,
    is_middle_endpoint,
    is_middle_entity_column,
    is_number,
    normalize_ids,
    parse_truth,
    share_labels,
)
from npembed.io.table_reader import TableReader

TRIPLE_ROLES = ("head", "relation", "tail")

ColumnRoles = dict[str, int]


class BlockSample(NamedTuple):
    """The unique values of each column in the first block of a table."""

    reader: TableReader
    first_row: list[str]
    names: list[str] | None
    values: list[set[str]]  # the unique non-empty values of each column
    used_columns: list[int]  # the columns that have a name or a value
    row_count: int

    def get_name(self, column: int) -> str:
        """Return the normalized name of `column`, or "" if the table has no header."""
        return normalize_name(self.names[column]) if self.names else ""

    def describe_column(self, column: int) -> str:
        """Return the name or position of `column` for a message."""
        return repr(self.names[column]) if self.names and self.names[column] else f"column {column + 1}"

    def make_ambiguous_roles_error(self) -> InputError:
        """Return the error for column roles that cannot be inferred."""
        return InputError(
            f"{self.reader.source} has {len(self.used_columns)} columns, {self.names or self.first_row!r:.200}. "
            "Specify their roles (head, relation, tail, weight, truth, time) by name or by position from 1, such as "
            f"{format_option('columns', 'head=1,tail=2,weight=3')}. Columns without a role are ignored."
        )


def infer_role_by_name(sample: BlockSample, column: int) -> str | None:
    """Return "truth", "negated" or "weight" if the name and values of `column` match that role, or else None."""
    name = sample.get_name(column)
    values = sample.values[column]
    invalid_values = [value for value in values if parse_truth(value) is None]
    if name in NEGATION_NAMES:
        return "negated"
    if name in TRUTH_NAMES and len(invalid_values) < min(2, len(values)):
        return "truth"
    if name in WEIGHT_NAMES and (not values or any(map(is_number, values))):
        return "weight"
    return None


def find_direction_column(sample: BlockSample) -> int | None:
    """Return the column that marks edges as directed or undirected, as Gephi's Type and Cytoscape's directed do."""
    for column in sample.used_columns:
        name = sample.get_name(column)
        values = sample.values[column]
        if not values or name.startswith("relation") or (not name and column < 2):
            continue
        if name in (*DIRECTED_FLAG_NAMES, *UNDIRECTED_FLAG_NAMES) and None not in map(parse_truth, values):
            return column
        has_direction_words = all(value.lower() in DIRECTION_WORDS for value in values)
        if has_direction_words and (name == "direction" or any("directed" in value.lower() for value in values)):
            return column
    return None


def has_weight_suffix(sample: BlockSample, column: int) -> bool:
    """Return whether a column of numbers has a name such as play_count or Book-Rating."""
    name_words = split_words(sample.names[column]) if sample.names else []
    has_suffix = len(name_words) > 1 and name_words[-1] in (*WEIGHT_NAMES, "score")
    return has_suffix and are_numbers(sample.values[column])


def is_measurement(sample: BlockSample, column: int) -> bool:
    """Return whether a column contains times, fractions or nearly unique values, and therefore no relations."""
    values = sample.values[column]
    return are_times(values) or are_fractions(values) or are_nearly_unique(values, sample.row_count)


def is_fact_attribute(sample: BlockSample, column: int) -> bool:
    """Return whether `column` is a weight, a truth value, a time or a row index, rather than part of the triple."""
    name = sample.get_name(column)
    if sample.used_columns == [0, 1, 2] and column == 1 and name != "weight":  # user, rating, movie
        return False
    is_row_number = column == 0 and name in ("", "unnamed0") and len(sample.used_columns) > 2
    return is_row_number or name in TIME_NAMES or infer_role_by_name(sample, column) is not None


def infer_triple_by_names(sample: BlockSample) -> ColumnRoles | None:
    """Infer the head, the tail and the optional relation from column names. Return None if there are no names."""
    if not sample.names:
        return None
    direction = find_direction_column(sample)
    candidates = [index for index in sample.used_columns if index != direction and not is_fact_attribute(sample, index)]
    candidates = [index for index in candidates if index < 2 or not has_weight_suffix(sample, index)]
    roles = _find_named_roles(sample, candidates)
    if len(candidates) < (3 if "relation" in roles else 2):
        candidates = sample.used_columns
        roles = _find_named_roles(sample, candidates)
    id_columns = [
        index for index in candidates if is_id_name(sample.get_name(index)) and sample.get_name(index) != "id"
    ]
    if not roles and len(id_columns) == 2 and len(sample.values[id_columns[1]]) >= 10:
        roles = {"head": id_columns[0], "tail": id_columns[1]}
    kind_columns = [index for index in candidates if is_kind_name(sample.get_name(index))]
    if not roles and len(kind_columns) == 2:
        roles = {"head": kind_columns[0], "tail": kind_columns[1]}
    unassigned = [index for index in candidates if index not in roles.values()]

    if "head" in roles and "tail" in roles:
        if "relation" in roles and not _contradicts_relation_name(sample, roles):
            return roles
        roles.pop("relation", None)
        unassigned = [index for index in unassigned if _could_be_relation(sample, index, roles)]
        if len(unassigned) > 1:
            raise sample.make_ambiguous_roles_error()
        if unassigned:
            roles["relation"] = unassigned[0]
        elif direction is not None and sample.get_name(direction) == "type":
            roles["relation"] = direction
        return roles
    if "relation" in roles:
        missing_roles = [role for role in TRIPLE_ROLES if role not in roles]
        if len(unassigned) < len(missing_roles):
            raise sample.make_ambiguous_roles_error()
        return roles | dict(zip(missing_roles, unassigned, strict=False))
    # Two columns such as source, weight have no tail.
    if len(candidates) == 2 and any(infer_role_by_name(sample, index) for index in candidates):
        raise sample.make_ambiguous_roles_error()
    # A single recognized name determines the other columns only if it is in its default position.
    default_roles = {"head": candidates[0], "tail": candidates[:3][-1]}
    if any(column != default_roles[role] for role, column in roles.items()):
        raise sample.make_ambiguous_roles_error()
    return infer_triple_by_values(sample, candidates)


def _contradicts_relation_name(sample: BlockSample, roles: ColumnRoles) -> bool:
    """Return whether a column with an ambiguous relation name, such as Label or edge_id, is empty or has ids."""
    column = roles["relation"]
    values = sample.values[column]
    if find_roles([sample.get_name(column)], include_ambiguous=False) or not sample.values[roles["head"]]:
        return False
    if not values:
        return column > roles["tail"]
    return have_digits(values) and is_measurement(sample, column)


def _could_be_relation(sample: BlockSample, column: int, roles: ColumnRoles) -> bool:
    """Return whether a column whose name gives no role could be the relation between the head and the tail."""
    values = sample.values[column]
    if not values or sample.get_name(column) in METADATA_NAMES or are_times(values):
        return False
    if roles["head"] < column < roles["tail"]:
        return not (are_numbers(values) and is_measurement(sample, column))
    return not are_quantities(values) and not is_measurement(sample, column)


def _find_named_roles(sample: BlockSample, candidates: list[int]) -> ColumnRoles:
    filled_columns = [index for index in candidates if sample.values[index]]
    names = sample.names or []
    columns_by_role = find_roles([name if index in candidates else "" for index, name in enumerate(names)])
    # A non-empty column has priority over an empty column with a better-matching name.
    filled_roles = find_roles([name if index in filled_columns else "" for index, name in enumerate(names)])
    if "head" in filled_roles or "head" not in columns_by_role:  # otherwise the sample ends before the first edge
        columns_by_role |= filled_roles
    if any(len(columns) > 1 for columns in columns_by_role.values()):
        raise sample.make_ambiguous_roles_error()
    return {role: columns[0] for role, columns in columns_by_role.items()}


def infer_triple_by_values(sample: BlockSample, candidates: list[int]) -> ColumnRoles:
    """Return the roles head, relation and tail in column order, unless the values indicate another order."""
    candidates = _drop_time_columns(sample, candidates)
    if len(candidates) == 2:
        return {"head": candidates[0], "tail": candidates[1]}
    first, middle, last = candidates[:3]
    values = _normalize_id_columns(sample, first, middle, last)
    is_from_file = sample.reader.unit == "line" or sample.names is not None  # Python rows use the default order
    if is_middle_endpoint(values[first], values[middle], values[last]):
        roles = {"head": first, "tail": middle, "relation": last}
    elif is_middle_endpoint(values[last], values[middle], values[first]):
        roles = {"relation": first, "head": middle, "tail": last}
    elif is_from_file and _could_be_pair(values[first], values[middle], values[last]):
        raise sample.make_ambiguous_roles_error()
    elif is_from_file and are_fractions(values[middle]) and not are_fractions(values[first]):
        return {"head": first, "tail": last}
    elif is_from_file and are_integers(sample.values[middle]) and is_measurement(sample, middle):
        raise sample.make_ambiguous_roles_error()
    else:
        return {"head": first, "relation": middle, "tail": last}
    relation = roles["relation"]
    if are_quantities(values[relation]) or is_measurement(sample, relation):  # a weight, a time or an id
        del roles["relation"]
    return roles


def _normalize_id_columns(sample: BlockSample, first: int, middle: int, last: int) -> dict[int, set[str]]:
    """Return the values of three columns, with the id 7.0 as 7 where only some of the columns are floats."""
    values = {column: sample.values[column] for column in (first, middle, last)}
    if all(map(are_fractions, values.values())):
        return values
    # In a last column with few unique values, 4.0 may be a weight.
    id_columns = [first, middle, last] if has_high_cardinality(values[last]) else [first, middle]
    return values | {column: normalize_ids(values[column]) for column in id_columns}


def _could_be_pair(first: set[str], middle: set[str], last: set[str]) -> bool:
    """Return whether the `middle` values could be entities, with another column that is not part of the fact."""
    if are_times(first) == are_times(last):
        return is_middle_entity_column(first, middle, last)
    return has_high_cardinality(middle) or (have_digits(middle) and not are_numbers(first | last))


def _drop_time_columns(sample: BlockSample, candidates: list[int]) -> list[int]:
    """Remove the columns of times from `candidates`, unless they are entities, as in `Ada, born_on, 1815-12-10`."""
    time_columns = [column for column in candidates[:4] if are_times(sample.values[column])]
    other_columns = [column for column in candidates if column not in time_columns]
    if not time_columns or len(other_columns) < 2 or time_columns[:2] == candidates[:2]:
        return candidates
    index = candidates.index(time_columns[0])
    time_values = sample.values[time_columns[0]]
    left, right = (sample.values[column] for column in other_columns[:2])
    if index > 2 or share_labels(left, right):
        return other_columns
    if are_numbers(time_values) and not (index == 2 and are_nearly_unique(time_values, sample.row_count)):
        return candidates  # ids of ten digits look like Unix timestamps
    return other_columns if index == 1 or has_high_cardinality(sample.values[candidates[1]]) else candidates
