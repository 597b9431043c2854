"""Assign roles to the columns outside the triple: a time, a weight, a truth value or a direction."""

from npembed.core.errors import InputError, format_option
from npembed.graph.reading.names import METADATA_NAMES, PAIR_WEIGHT_NAMES, TRUTH_NAMES, find_roles, is_id_name
from npembed.graph.reading.roles import (
    TRIPLE_ROLES,
    BlockSample,
    ColumnRoles,
    find_direction_column,
    has_weight_suffix,
    infer_role_by_name,
    is_fact_attribute,
    is_measurement,
)
from npembed.graph.reading.time_columns import find_time_column
from npembed.graph.reading.values import (
    SIGNS,
    are_binary,
    are_fractions,
    are_nearly_unique,
    are_numbers,
    are_quantities,
    are_times,
    parse_truth,
)


def add_other_columns(sample: BlockSample, roles: ColumnRoles, has_selection: bool) -> None:
    """Add the remaining columns to `roles` in place. Raise InputError unless each unused column is safe to ignore."""
    if (direction := find_direction_column(sample)) is not None and direction not in (roles["head"], roles["tail"]):
        roles["direction"] = direction
    other_columns = [index for index in sample.used_columns if index not in roles.values()]
    if not has_selection and "time" not in roles and (time := find_time_column(sample, other_columns)) is not None:
        roles["time"] = time
        other_columns.remove(time)
    if len(other_columns) == 1 and _is_sign_column(sample, other_columns[0]):
        roles.setdefault("truth", other_columns[0])
        return
    for column in other_columns:
        role = infer_role_by_name(sample, column)
        if role and (not has_selection or (role != "weight" and None not in map(parse_truth, sample.values[column]))):
            roles.setdefault(role, column)
    if has_selection:
        return
    unassigned = [index for index in other_columns if not _is_metadata(sample, index)]
    _check_no_truth_column(sample, roles, unassigned)
    if "relation" in roles and len(find_roles(sample.names or [])) == 3:
        return
    weight_columns = [index for index in unassigned if _is_weight(sample, index, is_pair_graph="relation" not in roles)]
    if len(weight_columns) == 1 and "weight" not in roles:
        roles["weight"] = weight_columns[0]
        unassigned.remove(weight_columns[0])
    # A single column of numbers could be the weight, but several are a feature vector.
    has_features = bool(sample.names) and ("weight" in roles or len(unassigned) > 2)
    for column in unassigned:
        is_text = bool(sample.names) and not are_quantities(sample.values[column])
        if not ((has_features or is_text) and is_measurement(sample, column)):
            raise sample.make_ambiguous_roles_error()


def _is_metadata(sample: BlockSample, column: int) -> bool:
    """Return whether a column outside the triple is a time, a note or an edge id, or has a role by its name."""
    values = sample.values[column]
    if are_times(values):
        return True
    if not sample.names:
        return False
    is_edge_id = is_id_name(sample.names[column]) and are_nearly_unique(values, sample.row_count)
    is_constant = len(values) == 1 and are_numbers(values) and not _is_weight(sample, column, is_pair_graph=True)
    return (
        not values
        or is_edge_id
        or is_constant
        or sample.get_name(column) in METADATA_NAMES
        or is_fact_attribute(sample, column)
    )


def _check_no_truth_column(sample: BlockSample, roles: ColumnRoles, unassigned: list[int]) -> None:
    """Reject a two-valued column that could mark false triples, which would otherwise be read as facts."""
    if "truth" in roles or "negated" in roles or sample.reader.keeps_false_rows:
        return
    relation = roles.get("relation", -1)
    is_relation_guessed = relation > roles["tail"] and "relation" not in find_roles([sample.get_name(relation)])
    for column in [*unassigned, relation] if is_relation_guessed else unassigned:
        values = sample.values[column]
        if are_binary(values) or (len(values) == 2 and sample.get_name(column) in TRUTH_NAMES):
            raise _make_truth_error(sample, column, roles)


def _make_truth_error(sample: BlockSample, column: int, roles: ColumnRoles) -> InputError:
    """Build the error for a two-valued `column` that could mark false triples."""
    triple = ",".join(f"{role}={roles[role] + 1}" for role in TRIPLE_ROLES if roles.get(role, column) != column)
    return InputError(
        f"{sample.reader.source}: {sample.describe_column(column)} contains {sorted(sample.values[column])!r:.80}, "
        "which could mark triples as true (1) or false (0). "
        f"If so, pass {format_option('columns', f'{triple},truth={column + 1}')}. "
        f"Otherwise assign it another role, or ignore it with {format_option('columns', triple)}."
    )


def _is_sign_column(sample: BlockSample, column: int) -> bool:
    signs = sample.values[column]
    if not signs or not signs <= SIGNS.keys():
        return False
    role = infer_role_by_name(sample, column)
    return role is None or (role == "weight" and not all(map(parse_truth, signs)))


def _is_weight(sample: BlockSample, column: int, is_pair_graph: bool) -> bool:
    name = sample.get_name(column)
    if is_pair_graph and (name in PAIR_WEIGHT_NAMES or has_weight_suffix(sample, column)):
        return are_numbers(sample.values[column])
    is_unnamed = not name or name[-1].isdecimal()  # such as V4
    return is_unnamed and are_fractions(sample.values[column])
