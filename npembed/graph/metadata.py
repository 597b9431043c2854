"""What a model keeps of its graph besides the labels and the training facts."""

from dataclasses import dataclass, field
from typing import Any

from npembed.core.arrays import Triples


@dataclass(frozen=True, eq=False)
class GraphMetadata:
    """Readable names and types by label, and the validation facts, which ranking filters.

    Library code does not assign these to an existing model: `replace_metadata` returns a copy that has them.
    """

    names: dict[str, str] = field(default_factory=dict)
    types: dict[str, Any] = field(default_factory=dict)
    valid_facts: Triples | None = None
