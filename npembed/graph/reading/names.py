"""Infer a column's role and entity type from its name."""

import re
from collections.abc import Sequence

# The names of each role, in order of priority. Unambiguous names are rarely labels, and ambiguous names can be.
UNAMBIGUOUS_ROLE_NAMES = {
    "head": "head subject source",
    "relation": "relation predicate relationship",
    "tail": "tail object target",
}
_AMBIGUOUS_ROLE_NAMES = {
    "head": "subj sub h s lhs from src start entity1 entitya e1 node1",
    "relation": "rel pred r p edge property verb link interaction type label",
    "tail": "obj t o rhs to dst dest destination end entity2 entityb e2 node2",
}
TRUTH_NAMES = ("label", "truth", "true", "istrue", "correct", "valid", "class", "y", "ytrue", "groundtruth", "gold")
NEGATION_NAMES = ("negated", "isnegated", "negation")
WEIGHT_NAMES = (
    "weight",
    "weights",
    "edgeweight",
    "strength",
    "confidence",
    "rating",
    "count",
    "frequency",
    "linkweight",
    "interactionweight",
)
# In a table with a relation, these could be the tail or a model's output.
PAIR_WEIGHT_NAMES = ("value", "score", "combinedscore", "similarity", "probability", "w")
# "known" is a column of npembed's predictions, and state_label describes the user in JODIE's files.
METADATA_NAMES = (
    "known",
    "id",
    "note",
    "notes",
    "remark",
    "remarks",
    "comment",
    "comments",
    "description",
    "statelabel",
)
TIME_NAMES = ("timestamp", "time", "date", "datetime", "year", "ts", "timeset")
STEP_NAMES = ("step", "timestep", "snapshot")
DATE_SUFFIXES = ("date", "datetime", "created", "at")  # as in order_date and created_at
TIME_SUFFIXES = (*DATE_SUFFIXES, "timestamp", "time", "ts")
DIRECTED_FLAG_NAMES = ("directed", "isdirected")
UNDIRECTED_FLAG_NAMES = ("undirected", "isundirected", "bidirectional")
COUNT_NAMES = ("count", "frequency")
# Common entity kinds, which identify a header that has no name for a role.
KIND_NAMES = (
    *("user", "item", "customer", "product", "movie", "book", "author", "paper", "artist", "song"),
    *("drug", "disease", "gene", "protein", "compound", "person", "company", "actor", "student", "course"),
)
# RecBole, Neo4j and Neptune append a column's data type to its name: rating:float, genres:string[].
TYPE_SUFFIX = re.compile(
    r"(?<=\w):(?:token|float|double|int|integer|long|short|string|bool|boolean|date|datetime)\d*(?:_seq|\[\])?$", re.I
)

# Words that describe an endpoint's position in an edge, and not its type.
_POSITION_WORDS = {
    *(word for role in ("head", "tail") for word in UNAMBIGUOUS_ROLE_NAMES[role].split()),
    *(word for role in ("head", "tail") for word in _AMBIGUOUS_ROLE_NAMES[role].split()),
    *("id", "ids", "key", "index", "idx", "no", "number", "code", "name", "node", "entity", "vertex", "col", "column"),
    *("left", "right", "first", "second", "other", "origin", "in", "out", "prev", "previous", "next", "related"),
    *("parent", "child", "follower", "followee", "followed", "following", "friend", "neighbor", "neighbour"),
    *("citing", "cited", "sender", "receiver", "recipient", "caller", "callee", "manager", "winner", "loser"),
}


def normalize_name(name: str) -> str:
    """Return `name` in lowercase, without spaces, punctuation, a data type or text in parentheses."""
    name = re.sub(r".*(?=:(?:START_ID|END_ID|TYPE)\b)", "", name) if ":" in name else name  # Neo4j's roles
    return re.sub(r"\(.*\)|[\W_]", "", TYPE_SUFFIX.sub("", name).casefold())


def split_words(name: str) -> list[str]:
    """Split a column name, without its data type, into lower-case words: userId:token gives user and id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", TYPE_SUFFIX.sub("", name))]


def get_last_word(name: str) -> str:
    """Return the last word of a column name, which describes its values: "count" for play_count."""
    return "".join(split_words(name)[-1:])


def is_kind_name(name: str) -> bool:
    """Return whether a column name is a common kind of entity, such as user or drug_name."""
    return normalize_name(name).removesuffix("id").removesuffix("name") in KIND_NAMES


def is_placeholder(name: str) -> bool:
    """Return whether a column name is a placeholder, such as "", V1 or column_2."""
    return bool(re.fullmatch(r"(?:[a-z]|col|column|field|var)?\d*", normalize_name(name)))


def _find_named_columns(word: str, role: str, names: Sequence[str]) -> list[int]:
    # relation_type is the relation, but head_type only describes the head.
    suffixes = "s|id|name|label|uri|iri|type" if role == "relation" else "s|id|name|label|uri|iri"
    pattern = rf"{word}(entity|node)?({suffixes})?" if len(word) > 1 else rf"{word}(id)?"
    matches = [index for index, name in enumerate(names) if re.fullmatch(pattern, normalize_name(name))]
    return [index for index in matches if normalize_name(names[index]) == word] or matches


def find_roles(names: Sequence[str], include_ambiguous: bool = True) -> dict[str, list[int]]:
    """Return the indices of the best-matching `names` for each of head, relation and tail that has a match."""
    roles: dict[str, list[int]] = {}
    for role in UNAMBIGUOUS_ROLE_NAMES:
        words = UNAMBIGUOUS_ROLE_NAMES[role].split()
        if role == "relation" and _find_named_columns("subject", "head", names):
            words.insert(0, "predicate")
        if include_ambiguous:
            words += _AMBIGUOUS_ROLE_NAMES[role].split()
        for word in words:
            if matches := _find_named_columns(word, role, names):
                roles[role] = matches
                break
    return roles


def is_id_name(name: str) -> bool:
    """Return whether `name` is the name of an id column, such as userId, movie_id or :START_ID(Person)."""
    return normalize_name(name).endswith("id")


def infer_kind(name: str) -> str:
    """Return the entity type in a column name: "user" for userId or from_user, and "" for source or node1."""
    words = list(dict.fromkeys(split_words(name)))  # userId:START_ID(User) repeats its kind
    if len(words) == 1 and len(words[0]) > 4:
        words = [words[0].removesuffix("id").removesuffix("node")]
    return "_".join(word for word in words if len(word) > 1 and word not in _POSITION_WORDS)
