from __future__ import annotations

from onnxtext.diagnostics import abridged, counted
from onnxtext.graph.builder import add_node, make_attribute, make_node
from onnxtext.ops.schemas import schema_at
from onnxtext.patch.language.definition import Step, required
from onnxtext.patch.language.find import find_matches
from onnxtext.patch.language.kinds import TEXT
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.patch.language.selectors import count_field
from onnxtext.protos import NodeProto
from onnxtext.syntax.literals import is_string
from onnxtext.syntax.tree import Field
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.patterns.pattern import Match
from onnxtext.transforms.patterns.pixel_shuffle import RULES, Shuffle, six_sizes
from onnxtext.transforms.patterns.search import cut_out

_FIRST_OPSET_WITH_MODE = {"DepthToSpace": 11, "SpaceToDepth": 28}


def _rule(reader: Reader, item: Field) -> str:
    name = TEXT.read(reader, item) if is_string(item.text) else reader.token(item)
    if name not in RULES:
        raise ValueError("one of " + ", ".join(RULES))
    return name


class Rewrite(Step):
    """Applies a built-in replacement that needs arithmetic on shapes.

    `pixel_shuffle` turns a Reshape to six axes, a Transpose and a Reshape to four into
    DepthToSpace, and `pixel_unshuffle` turns the reverse into SpaceToDepth. Both know the two
    channel orders, and match only where the shapes prove the result equal. PyTorch's order needs
    opset 11 for the former, and for the latter opset 28 or a single channel. In a function, all its
    calls must agree on the shapes.
    """

    example = 'rewrite { rule: "pixel_shuffle" }'

    rule = required(Kind(" or ".join(RULES), _rule, choices=list(RULES)), "The replacement.")
    count = count_field()

    def apply(self, edit: Edit) -> str:
        edit.update_declarations()
        shuffles = {shuffle.pattern(): shuffle for shuffle in RULES[self.rule]}
        matches = find_matches(edit, self, list(shuffles), self.count)
        # Shapes are read before any change can blur them.
        nodes = [self._node_for(shuffles[match.pattern], match) for match in matches]
        for match, proto in zip(matches, nodes, strict=True):
            if match.anchor.name:
                proto.name = edit.model.fresh_name(proto.op_type)
            edit.model.provenance.inherit(proto, match.nodes[match.pattern.parts[0]].proto)
            add_node(match.anchor.scope, proto, cut_out(match))
        kinds = abridged(list(dict.fromkeys(map(_described, nodes))))
        return f"{self.rule}, {counted(len(matches), 'time')}" + (f", as {kinds}" if kinds else "")

    def _node_for(self, shuffle: Shuffle, match: Match) -> NodeProto:
        op_type, opset = shuffle.op_type, match.anchor.scope.opset() or 0
        sizes, names = six_sizes(match), match.names
        proto = make_node(
            op_type, [names["@in"]], [names["@out"]], blocksize=sizes[shuffle.block_axes[0]]
        )
        schema = schema_at(op_type, "", opset)
        # One channel has no order. That spares SpaceToDepth an opset which few runtimes have.
        if shuffle.mode == "DCR" or (op_type == "SpaceToDepth" and sizes[1] == 1):
            return proto
        if not schema or "mode" not in schema.attributes:
            message = (
                f'this channel order needs mode: "CRD", which {op_type} lacks at opset {opset}'
            )
            hint = f"put set_opset {{ to: {_FIRST_OPSET_WITH_MODE[op_type]} }} before this step"
            self.refuse(message, "rule", nodes=match.doomed[::-1], hint=hint)
        proto.attribute.append(make_attribute("mode", b"CRD"))
        return proto


def _described(node: NodeProto) -> str:
    size, *mode = node.attribute
    return f"{node.op_type} (blocksize {size.i}{', mode CRD' * len(mode)})"
