"""Rules on tensors: their data is where their type says, and as much as their dims say."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.check.findings import Findings, Place, place_of, subject_of
from onnxtext.check.rules.file_rules import UNLOADABLE_DATA, is_prepacked, link_fault
from onnxtext.check.rules.weight_rules import tensor_weight_problems
from onnxtext.codec import datatypes
from onnxtext.codec.datatypes import FORMATS, STRING, type_name
from onnxtext.codec.schema import ALL_DATA, TENSOR
from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import Code, counted, joined, quoted
from onnxtext.graph.constants import Stored
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.types import spell_dims
from onnxtext.protos import AttributeProto, SparseTensorProto, TensorProto

BAD_DATA_TYPE = Code("bad-data-type", "A tensor or a type has no data type, or an unknown one.")
TYPE_TOO_NEW = Code("type-too-new", "A data type needs a higher IR version than the model's.")
TENSOR_SIZE = Code("tensor-size", "A tensor holds more or less data than its dims call for.")
TENSOR_FIELD = Code("tensor-field", "A tensor's data is in the wrong field, or in several.")
EXTERNAL_KEY = Code("external-key", "A tensor's `external_data` has a key that runtimes refuse.")
OUT_OF_RANGE = Code("out-of-range", "A tensor holds a number that its type can't.", "warning")

_EXTERNAL_KEYS = ("location", "offset", "length", "checksum")
_RANGES = {
    datatypes.BOOL: range(2),
    datatypes.INT8: range(-(1 << 7), 1 << 7),
    datatypes.INT16: range(-(1 << 15), 1 << 15),
    datatypes.UINT8: range(1 << 8),
    datatypes.UINT16: range(1 << 16),
    datatypes.FLOAT16: range(1 << 16),
    datatypes.BFLOAT16: range(1 << 16),
    datatypes.UINT32: range(1 << 32),
}


def initializers_of(scope: Scope) -> Iterator[tuple[Stored, Place]]:
    if not scope.is_function:
        tensors: list[Stored] = [*scope.graph.initializer, *scope.graph.sparse_initializer]
        yield from ((tensor, Place(scope, tensor)) for tensor in tensors)


def tensors_in(node: Node, index: int, attribute: AttributeProto) -> Iterator[tuple[Stored, Place]]:
    for field, value in attribute.ListFields():
        if field.name in ("t", "sparse_tensor"):
            yield value, place_of(node, "attribute", index, field.name)
        elif field.name in ("tensors", "sparse_tensors"):
            for number, tensor in enumerate(value):
                yield tensor, place_of(node, "attribute", index, field.name, number)


def tensor_places(model: Model) -> dict[int, tuple[Stored, Place]]:
    """Where each tensor stands, by its identity."""
    found = [pair for scope in model.scopes() for pair in initializers_of(scope)]
    for node in model.nodes():
        for index, attribute in enumerate(node.proto.attribute):
            found += tensors_in(node, index, attribute)
    return {id(tensor): (tensor, place) for tensor, place in found}


def check_tensor(findings: Findings, tensor: Stored, place: Place, *, ask_onnx: bool) -> None:
    """With `ask_onnx`, also find what onnx.checker refuses."""
    is_sparse = isinstance(tensor, SparseTensorProto)
    values = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    name = place.node.subject if place.node else values.name
    is_sound = _is_sound(findings, values, place.at("values") if is_sparse else place, name)
    if is_sound and isinstance(tensor, SparseTensorProto) and tensor.HasField("indices"):
        is_sound = _is_sound(findings, tensor.indices, place.at("indices"), name)
    if is_sound and ask_onnx:
        kind = "sparse_tensor" if is_sparse else "tensor"
        reason = findings.objection(place.scope, kind, _with_indices(findings, tensor))
        if "requires IR version" in reason:
            report_type_too_new(findings, values.data_type, place.at("data_type"))
        elif reason:
            findings.report_refusal(reason, place, name)
            is_sound = False
    if not is_sound and place.node:
        findings.masked.add(place.node)
    elif not is_sound:
        findings.discredit(Value(place.scope, name))


def report_type_too_new(findings: Findings, data_type: int, place: Place) -> None:
    name, needed = type_name(data_type), FORMATS[data_type].min_ir if data_type in FORMATS else 0
    if findings.is_first(TYPE_TOO_NEW, name):
        message = f"{name} needs IR version {needed}, and the model has {findings.ir_version}"
        hint = f"raise the version: set_model {{ ir_version: {needed} }}"
        findings.report(TYPE_TOO_NEW, message, place, name, hint=hint)


def _with_indices(findings: Findings, tensor: Stored) -> Stored:
    """onnx.checker reads the indices of a sparse tensor, however many they are."""
    if isinstance(tensor, SparseTensorProto) and tensor.HasField("indices"):
        indices = findings.model.skeleton.inline(tensor.indices)
        return SparseTensorProto(values=tensor.values, indices=indices, dims=tensor.dims)
    return tensor


def _is_sound(findings: Findings, tensor: TensorProto, place: Place, name: str) -> bool:
    """Report a tensor's first fault, if it has one."""
    data_type, dims = tensor.data_type, tensor.dims[:]
    label = "the tensor" if place.node else f"the tensor {quoted(name)}"
    if data_type not in datatypes.NAMES or not data_type:
        fault = f"the unknown data type {data_type}" if data_type else "no data_type"
        hint = "give a type's name or number, such as data_type: FLOAT"
        findings.report(
            BAD_DATA_TYPE, f"{label} has {fault}", place.at("data_type"), name, hint=hint
        )
        return False
    if dims and min(dims) < 0:
        place = place.at("dims", dims.index(min(dims)))
        findings.report(TENSOR_SIZE, f"{label} has a negative dim", place, subject_of(name, "dims"))
        return False
    if tensor.HasField("segment") or (data_type not in FORMATS and data_type != STRING):
        return True
    held = {field.name: value for field, value in tensor.ListFields() if field.number in ALL_DATA}
    sizes = {field: len(value) for field, value in held.items() if value}
    if tensor.data_location == TensorProto.EXTERNAL:
        if not _is_reachable(findings, tensor, place, name):
            return False
        data = findings.model.skeleton.data_of(tensor)
        if data is None:
            return True
        sizes["external_data"] = data.raw_size
    typed = (
        TENSOR.by_number[FORMATS[data_type].field].name if data_type != STRING else "string_data"
    )
    allowed = [typed] if data_type == STRING else [typed, "raw_data", "external_data"]
    if len(sizes) > 1 or not sizes.keys() <= {*allowed}:
        wrong = next((field for field in sizes if field not in allowed), [*sizes][-1])
        message = f"{label} is {type_name(data_type)}, and has its data in {joined([*sizes])}"
        hint = f"{type_name(data_type)} data goes into one field: {joined(allowed[:2], 'or')}"
        findings.report(TENSOR_FIELD, message, place.at(wrong), name, hint=hint)
        return False
    field, size = next(iter(sizes.items()), (typed, 0))
    count = datatypes.element_count(dims)
    needed, unit = datatypes.raw_size(data_type, count), "byte"
    if field == typed:
        needed, unit = datatypes.entry_count(data_type, count), "value"
    if size != needed:
        message, hint = _misfit(tensor, size, needed or 0, unit)
        findings.report(TENSOR_SIZE, f"{label} {message}", place.at("dims"), name, hint=hint)
        return False
    limits = _RANGES.get(data_type) if field == typed and size else None
    if limits and not (min(held[field]) in limits and max(held[field]) in limits):
        slot, number = next(pair for pair in enumerate(held[field]) if pair[1] not in limits)
        message = f"{label} holds {number}, which does not fit {type_name(data_type)}"
        findings.report(OUT_OF_RANGE, message, place.at(field, slot), name)
    return True


def _misfit(tensor: TensorProto, size: int, needed: int, unit: str) -> tuple[str, str]:
    data_type, shape = tensor.data_type, spell_dims(tensor.dims[:16])
    bits = FORMATS[data_type].bits if data_type in FORMATS else 0
    if unit == "byte" and bits >= 8 and size * 8 % bits == 0:
        size, needed, unit = size * 8 // bits, needed * 8 // bits, f"{type_name(data_type)} value"
    message = f"holds {counted(size, unit)}, and its dims {shape} call for {needed:,}"
    hint = "" if tensor.dims else f"a tensor without dims is a scalar; a list needs dims: {size}"
    return message, hint if size else ""


def _is_reachable(findings: Findings, tensor: TensorProto, place: Place, name: str) -> bool:
    skeleton = findings.model.skeleton
    if isinstance(file := skeleton.weight_of(tensor), DataFile):
        if findings.is_first(UNLOADABLE_DATA, file.location) and (fault := link_fault(file)):
            findings.report(
                UNLOADABLE_DATA,
                f"the data file {quoted(file.location)} {fault}, which onnx.load refuses",
                place.at("external_data", "value"),
                file.location,
                hint="a model written to another folder gets a plain copy of it",
            )
        for index, entry in enumerate(tensor.external_data):
            if entry.key == "basepath":
                findings.report(
                    UNLOADABLE_DATA,
                    'onnxruntime refuses the key "basepath" in external data',
                    place.at("external_data", index, "key"),
                    name,
                    hint="delete the entry, or write the weights anew with --external-data FILE",
                )
            elif entry.key not in _EXTERNAL_KEYS and not is_prepacked(entry.key):
                findings.report(
                    EXTERNAL_KEY,
                    f"external data has no key {quoted(entry.key)}",
                    place.at("external_data", index, "key"),
                    subject_of(name, entry.key),
                    hint=f"it has {joined(_EXTERNAL_KEYS)}",
                )
                return False
    return not tensor_weight_problems(skeleton, tensor)
