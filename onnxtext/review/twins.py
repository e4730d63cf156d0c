"""Values of one model that are equal because they are made alike, so that an edit may share one."""

from __future__ import annotations

from itertools import zip_longest

from onnxtext.graph.model import Value
from onnxtext.review.pairing import Digests, reads_of
from onnxtext.review.sameness import data_key, node_key


def twin_parts(
    first: Value | None, second: Value | None, digests: Digests | None = None
) -> list[Value] | None:
    """What two values are made of, up to where they meet. None unless they are made alike."""
    pending, seen = [(first, second)], {(first, second)}
    for a, b in pending:
        if a == b or ((data := data_key(a, digests)) and data == data_key(b, digests)):
            continue
        if not (a and b and a.producer and b.producer):
            return None
        is_same_slot = a.producer.outputs.index(a.name) == b.producer.outputs.index(b.name)
        if not is_same_slot or node_key(a.producer, digests) != node_key(b.producer, digests):
            return None
        couples = dict.fromkeys(zip_longest(reads_of(a.producer), reads_of(b.producer)))
        pending += [couple for couple in couples if couple not in seen]
        seen.update(couples)
    return [value for a, b in pending if a != b for value in (a, b) if value]
