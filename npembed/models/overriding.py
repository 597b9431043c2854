"""Make `super().score(...)` and similar calls compute the parent's formula.

A model's formula methods derive from each other: a parent's `score` may call `self.vjp`, which a subclass derives from
its own `score`. So an overridden method runs on a copy of the model that has the parent's formula members.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any


def bind_to_formula(owner: type, name: str, formula_members: frozenset[str]) -> Callable[..., Any]:
    """Wrap the method `name` of `owner`: where it is overridden, it uses the `formula_members` of `owner`."""
    method = vars(owner)[name]

    @functools.wraps(method)
    def call_method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(type(self), name) is not call_method and isinstance(self, owner):
            subclass: type = type(self)
            self = copy.copy(self)
            object.__setattr__(self, "__class__", _restore_members(subclass, owner, formula_members))
        return method(self, *args, **kwargs)

    return call_method


@functools.cache
def _restore_members(subclass: type, owner: type, names: frozenset[str]) -> type:
    """Return a class with the members `names` of `owner`, and all other members of `subclass`."""
    restored_class = type(subclass.__name__, (subclass,), {"__slots__": ()})
    for name in names:  # after class creation, so that `__init_subclass__` does not treat them as a new formula
        setattr(restored_class, name, inspect.getattr_static(owner, name))
    return restored_class
