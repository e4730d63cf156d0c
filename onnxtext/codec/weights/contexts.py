"""The compiled files that onnxruntime's EPContext nodes name. They go along as data files do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from onnxtext.codec.weights.storage import DataFile, digest_of
from onnxtext.diagnostics import Error
from onnxtext.protos import NodeProto

if TYPE_CHECKING:
    from onnxtext.codec.weights.skeleton import Skeleton


def context_location(node: NodeProto) -> str | None:
    if node.op_type != "EPContext" or node.domain != "com.microsoft":
        return None
    given = {item.name: item for item in node.attribute}
    is_embedded = "embed_mode" not in given or given["embed_mode"].i
    if is_embedded or "ep_cache_context" not in given:
        return None
    return given["ep_cache_context"].s.decode(errors="surrogateescape") or None


def files_at(skeleton: Skeleton, location: str) -> Iterator[DataFile]:
    """The files of this name beside the models that the skeleton was made from."""
    for owner in skeleton.context_owners:
        with suppress(Error):
            (file := DataFile(owner, location)).locate()
            yield file


def context_locations(skeleton: Skeleton) -> list[str]:
    if not skeleton.context_owners:
        return []
    bodies = [skeleton.proto.graph.node, *(it.node for it in skeleton.proto.functions)]
    locations = (context_location(node) for nodes in bodies for node in _nested(nodes))
    return [it for it in dict.fromkeys(locations) if it]


def changed_contexts(old: Skeleton, new: Skeleton) -> dict[str, tuple[str, str]]:
    """The digests of the files that both models have at hand under one name, where they differ."""
    shared, changed = set(context_locations(old)), {}
    for location in filter(shared.__contains__, context_locations(new)):
        for files in zip(files_at(old, location), files_at(new, location), strict=False):
            before, after = (digest_of(file.chunks(0, file.size)) for file in files)
            if before != after:
                changed[location] = before, after
    return changed


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nested(graph.node)
