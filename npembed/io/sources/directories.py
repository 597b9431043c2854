"""Find the train, valid and test files in a directory."""

import re
from pathlib import Path

from npembed.core.errors import InputError
from npembed.io import formats
from npembed.io.sources import id_mapped
from npembed.io.text import normalize_file_name

NAMES_FILE = "names.tsv"
_TEXT_SUFFIXES = ("", ".txt", ".tsv", ".tab", ".csv", ".sif", ".del", ".inter", ".edgelist", ".edges")
_SUFFIXES = (*_TEXT_SUFFIXES, *formats.PARQUET, *formats.JSON_LINES, *formats.WORKBOOKS, *formats.RDF)
_SPLIT_PATTERNS = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing"}
_FALSE_SUFFIX_PATTERN = r"[-_. ](?:negatives?|neg|false)"
_IGNORED_PREFIXES = (".", "~", "_", "readme", "license", "licence")


def _list_entries(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.iterdir()) if not path.name.lower().startswith(_IGNORED_PREFIXES)]


def find_parquet_parts(directory: Path) -> list[Path]:
    """Return the part files of a Spark or Arrow table, including those in `key=value` subdirectories, or []."""
    parts = []
    for path in _list_entries(directory) if directory.is_dir() else ():
        if path.is_dir() and "=" in path.name:
            parts += find_parquet_parts(path)
        elif path.is_file() and path.suffix.lower() in formats.PARQUET:
            parts.append(path)
        else:
            return []
    # Sort numerically, so that part-10 comes after part-9.
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _list_data_files(directory: Path) -> list[Path]:
    return [
        path
        for path in _list_entries(directory)
        if (path.is_file() and normalize_file_name(path).suffix in _SUFFIXES) or find_parquet_parts(path)
    ]


def find_files_for_split(directory: Path, split: str, exact_match: bool = False) -> list[Path]:
    """Return the files named exactly as `split` (train.txt), or else with a prefix or suffix (wn-train.txt).

    `split` may also be "valid_false" or "test_false", which match names such as valid_negatives.txt.
    """
    name, _, false_suffix = split.partition("_")
    split_pattern = f"(?:{_SPLIT_PATTERNS[name]}){_FALSE_SUFFIX_PATTERN if false_suffix else ''}"
    files = _list_data_files(directory)
    # LibKGE stores train.del next to the train.txt from which it was generated.
    stems = {path: normalize_file_name(path).stem for path in files}
    matches = [path for path in files if re.fullmatch(split_pattern, stems[path]) and path.suffix != ".del"]
    if matches or exact_match:
        return matches
    matches = [path for path in files if normalize_file_name(path).name in id_mapped.get_file_names(split)]
    affixed_pattern = rf"(.*[-_. ])?{split_pattern}(?!{_FALSE_SUFFIX_PATTERN}\b)([-_. ].*)?"
    return matches or [path for path in files if re.fullmatch(affixed_pattern, stems[path])]


def find_split_files(directory: Path) -> dict[str, Path]:
    """Return the file of each split. A directory's only table is train, unless it is named as another split."""
    splits = (*_SPLIT_PATTERNS, "valid_false", "test_false")
    matches = {split: paths for split in splits if (paths := find_files_for_split(directory, split))}
    files = _list_data_files(directory)
    if not matches and len(files) == 1 and "=" not in files[0].name:
        return {"train": files[0]}
    if not matches and find_parquet_parts(directory):
        return {"train": directory}
    if "train" not in matches:
        names = [f"{path.name}/" if path.is_dir() else path.name for path in _list_entries(directory)]
        listing = ", ".join(names if len(names) <= 8 else [*names[:8], "..."])
        raise InputError(
            f"The directory {directory} has no train file, such as train.tsv. It contains {listing or 'no data'}."
        )
    # All names must follow the train file's pattern: next to train.txt, test_results.txt is not the test split.
    train_stem = normalize_file_name(matches["train"][0]).stem
    for split, paths in list(matches.items())[1:]:
        split_pattern = f"(?:{_SPLIT_PATTERNS[split.partition('_')[0]]})(?:{_FALSE_SUFFIX_PATTERN})?"
        pattern = re.sub(rf"(?:{_SPLIT_PATTERNS['train']})(?![a-z])", split_pattern, re.escape(train_stem), count=1)
        matches[split] = [
            path for path in paths if re.fullmatch(f"{pattern}|{split_pattern}", normalize_file_name(path).stem)
        ]
    for split, paths in matches.items():
        if len(paths) > 1:
            raise InputError(f"{directory} has more than one {split} file: {', '.join(path.name for path in paths)}.")
    return {split: paths[0] for split, paths in matches.items() if paths}


def list_input_files(source: Path) -> list[Path]:
    """Return the files that are read for `source`, which is a file or a directory."""
    if source.is_dir():
        return [file for path in find_split_files(source).values() for file in find_parquet_parts(path) or [path]]
    return [source] if source.exists() else []


def find_ignored_files(directory: Path, used_files: dict[str, Path]) -> list[str]:
    """Return the names of files that resemble a missing split but do not follow the train file's pattern."""
    all_splits = (*_SPLIT_PATTERNS, "train_false", "valid_false", "test_false")
    missing_splits = [split for split in all_splits if split not in used_files]
    return [path.name for split in missing_splits for path in find_files_for_split(directory, split)]
