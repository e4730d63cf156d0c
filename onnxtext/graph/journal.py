"""What has changed in a model. Only the model's own mutators write this."""

from __future__ import annotations

from typing import Generic, TypeVar

S = TypeVar("S")
N = TypeVar("N")


class Journal(Generic[S, N]):
    """What the current step has done to scopes `S` and nodes `N`. Each dict is an ordered set."""

    def __init__(self) -> None:
        self.touched: dict[N, None] = {}
        """Nodes that were added or edited."""
        self.released: dict[tuple[S, str], None] = {}
        """Names that lost a reader, with the scope in which they were read."""
        self.unwritten: dict[tuple[S, str], None] = {}
        """Names that lost their definition, if only for a moment."""
        self.uncalled: dict[tuple[str, str, str], None] = {}
        """The domain, name and overload of functions and vendor operators that lost a node."""
        self.redefined: dict[tuple[S, str], None] = {}
        """Inputs and initializers that are new, or have another type or data."""
