"""Give the facts of every split their times, or of none."""

import numpy as np

from npembed.core.errors import InputError, format_option
from npembed.graph.graph import SPLITS
from npembed.graph.reading.roles import TRIPLE_ROLES
from npembed.graph.reading.rows import SplitTriples
from npembed.graph.reading.time_parser import TimeParser
from npembed.graph.triples.events import format_time
from npembed.io.table_reader import TableReader, format_count


def check_guessed_times(reader: TableReader, part: SplitTriples) -> None:
    """Reject an unnamed column that was read as time steps, if its later rows decrease or it could be truth values."""
    if part.layout is None or not part.layout.is_time_guessed:
        return
    steps = np.concatenate([block[0] for block in part.time_blocks])
    steps = steps[~np.isnan(steps)]
    if (steps[1:] >= steps[:-1]).all() and np.abs(steps).max(initial=0) > 1:
        return
    roles = part.layout.roles
    triple = ",".join(f"{role}={roles[role] + 1}" for role in TRIPLE_ROLES)
    position = roles["time"] + 1
    raise InputError(
        f"{reader.source}: the integers in column {position} could be times, weights or truth values. Assign it the "
        f"role time, weight or truth, as in {format_option('columns', f'{triple},time={position}')}, "
        f"or ignore it with {format_option('columns', triple)}."
    )


def assign_times(parts: dict[str, SplitTriples], parser: TimeParser) -> tuple[dict[str, SplitTriples], bool, list[str]]:
    """Return `parts` with times in place of their `time_blocks`, whether the times are dates, and notes."""
    timed_parts = {split: part for split, part in parts.items() if split in SPLITS and part.time_blocks}
    parts = {split: part._replace(time_blocks=(), false_time_blocks=()) for split, part in parts.items()}
    fact_count = sum(len(part.facts.triples) for part in timed_parts.values())
    if not fact_count:
        return parts, False, []
    blank_counts = {
        split: sum(int(np.isnan(block[0]).sum()) for block in part.time_blocks) for split, part in timed_parts.items()
    }
    blank_count = sum(blank_counts.values())
    if 2 * blank_count > fact_count:
        return parts, False, [f"Ignored the times, since {blank_count:,} of {fact_count:,} are blank."]
    for split in SPLITS:
        row_count = len(parts[split].facts.triples) if split in parts else 0
        if row_count and blank_counts.get(split, row_count) == row_count:
            return parts, False, [f"Ignored the times, since {split} has none."]

    blocks = [block for part in timed_parts.values() for block in (*part.time_blocks, *part.false_time_blocks)]
    times, has_dates = parser.resolve_times(blocks)
    notes = parser.describe_order()
    earliest_time = float(np.nanmin(times))
    times[np.isnan(times)] = earliest_time
    earliest_text = format_time(earliest_time, has_dates)
    if blank_count:
        notes.append(f"Set {format_count(blank_count, 'blank time')} to the earliest, {earliest_text}.")
    is_constant = times.max() == earliest_time
    if is_constant:
        notes.append(f"Every fact has the time {earliest_text}, so splitting and training ignore it.")
    for split, part in timed_parts.items():
        boundaries = np.cumsum([len(part.facts.triples), len(part.false_triples)])
        true_times, false_times, times = np.split(times, boundaries)
        parts[split] = parts[split]._replace(facts=part.facts._replace(times=true_times), false_times=false_times)
    return parts, has_dates, notes if is_constant else notes + _describe_overlaps(parts)


def _describe_overlaps(parts: dict[str, SplitTriples]) -> list[str]:
    """Return a note for each held-out split that is not entirely later than train."""
    times = {split: part.facts.times for split, part in parts.items() if part.facts.times is not None}
    if "train" not in times:
        return []
    last_time = times.pop("train").max(initial=-np.inf)
    counts = {split: int((split_times <= last_time).sum()) for split, split_times in times.items()}
    return [
        f"Train has events at or after {format_count(count, f'{split} event')}, so a model can learn from their future."
        for split, count in counts.items()
        if count
    ]
