"""Values of one model that are equal because they are made alike, so that an edit may share one."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import zip_longest

from onnxtext.graph.model import Value
from onnxtext.review.pairing import reads_of


def twin_parts(
    first: Value | None, second: Value | None, data_of: Callable[[Value | None], Hashable]
) -> list[Value] | None:
    """What two values are made of, up to where they meet. None unless they are made alike.

    `data_of` is equal for equal constants, and None for other values.
    """
    pending, seen = [(first, second)], {(first, second)}
    for a, b in pending:
        if a == b or ((data := data_of(a)) and data == data_of(b)):
            continue
        if not (a and b and a.producer and b.producer and a.producer.form == b.producer.form):
            return None
        couples = dict.fromkeys(zip_longest(reads_of(a.producer), reads_of(b.producer)))
        pending += [couple for couple in couples if couple not in seen]
        seen.update(couples)
    return [value for a, b in pending if a != b for value in (a, b) if value]
