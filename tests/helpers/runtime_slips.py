"""Seeded slips in a node of one of onnxruntime's operators, as an edit of its text makes them."""

import random

from model_copies import copy_of
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from onnxtext.ops.schemas import is_from_runtime, schema_at


def runtime_node_indices(model):
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    schemas = (schema_at(it.op_type, it.domain, opsets[it.domain]) for it in model.graph.node)
    return [index for index, schema in enumerate(schemas) if is_from_runtime(schema)]


class Slip:
    """Each `slip_` method changes the copy, or raises IndexError if the node gives it no hold."""

    def __init__(self, model, seed):
        self.random = random.Random(seed)
        self.model = copy_of(model)
        self.index = self.random.choice(runtime_node_indices(model))
        self.node = self.model.graph.node[self.index]

    def make(self, kind):
        try:
            getattr(self, f"slip_{kind}")()
        except IndexError:
            return None
        return self.model

    def typo(self, word):
        at, letter = self.random.randrange(len(word)), self.random.choice("aeinrst")
        head, tail = word[:at], word[at:]
        endings = [tail[1:], letter + tail[1:], tail[0] + tail, tail[:2][::-1] + tail[2:]]
        return head + self.random.choice([it for it in endings if it != tail])

    def attribute(self, *types):
        return self.random.choice(
            [it for it in self.node.attribute if not types or it.type in types]
        )

    def slot(self):
        return self.random.choice([slot for slot, name in enumerate(self.node.input) if name])

    def change_constant(self, change):
        graph = self.model.graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        slot = self.random.choice([n for n, it in enumerate(self.node.input) if it in tensors])
        array = change(numpy_helper.to_array(tensors[self.node.input[slot]]))
        graph.initializer.append(numpy_helper.from_array(array, "slipped"))
        self.node.input[slot] = "slipped"

    def slip_operator_name(self):
        self.node.op_type = self.typo(self.node.op_type)

    def slip_domain(self):
        self.node.domain = self.random.choice(["", self.typo(self.node.domain or "com.microsoft")])

    def slip_attribute_name(self):
        attribute = self.attribute()
        attribute.name = self.typo(attribute.name)

    def slip_attribute_type(self):
        old = self.attribute(AttributeProto.INT, AttributeProto.FLOAT)
        value = helper.get_attribute_value(old)
        other = float(value) if isinstance(value, int) else int(value)
        old.CopyFrom(helper.make_attribute(old.name, self.random.choice([other, [value]])))

    def slip_attribute_value(self):
        attribute = self.attribute(AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING)
        if attribute.s:
            attribute.s = self.typo(attribute.s.decode()).encode()
        elif attribute.ints:
            attribute.ints.pop()
        else:
            old = attribute.i
            attribute.i = self.random.choice([old + 1, old - 1, old * 2, old // 2, old * 10])

    def slip_missing_attribute(self):
        self.node.attribute.remove(self.attribute())

    def slip_missing_input(self):
        del self.node.input[self.slot()]

    def slip_empty_input(self):
        self.node.input[self.slot()] = ""

    def slip_extra_input(self):
        self.node.input.insert(self.slot(), self.node.input[self.slot()])

    def slip_swapped_inputs(self):
        names, first, second = self.node.input, self.slot(), self.slot()
        names[first], names[second] = names[second], names[first]

    def slip_other_input(self):
        graph = self.model.graph
        names = [it.name for it in (*graph.input, *graph.initializer)]
        names += [name for node in graph.node[: self.index] for name in node.output if name]
        self.node.input[self.slot()] = self.random.choice(names)

    def slip_extra_output(self):
        self.node.output.insert(self.random.randint(0, len(self.node.output)), "extra")

    def slip_constant_shape(self):
        def change(array):
            longer = array.repeat(2, self.random.randrange(array.ndim) if array.ndim else None)
            return self.random.choice([longer, longer, array[None], array.T, array.ravel()])

        self.change_constant(change)

    def slip_constant_type(self):
        types = [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8, TensorProto.INT64]
        dtype = helper.tensor_dtype_to_np_dtype(self.random.choice(types))
        self.change_constant(lambda array: array.astype(dtype))


SLIPS = [name.removeprefix("slip_") for name in vars(Slip) if name.startswith("slip_")]
