"""Random graphs that shuffle, fold, cut and reduce their input with no regard for the batch."""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper, shape_inference


class RandomGraph:
    def __init__(self, seed, batch):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 18])
        self.nodes, self.constants = [], []
        self.first_shape = [batch, *self.random.choices([1, 2, 3, 4], k=self.random.randint(1, 3))]
        self.values = [("x", self.first_shape)]

    def model(self, is_open=False):
        """`is_open` declares the last dim as a symbol, although only one size will work."""
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.randint(2, 7)):
            name, shape = self.values[-1]
            step = self.random.choice([*steps, self.step_reshape, self.step_reshape])
            if result := step(name, list(shape)) if shape else self.step_unsqueeze(name, []):
                self.values.append(result)
        name, shape = self.values[-1]
        output = helper.make_tensor_value_info(self.node("Neg", name), TensorProto.FLOAT, shape)
        declared = [*self.first_shape[:-1], "length" if is_open else self.first_shape[-1]]
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, declared)
        graph = helper.make_graph(self.nodes, "random", [source], [output], self.constants)
        imports = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=8)
        return shape_inference.infer_shapes(model) if self.chance() else model

    def chance(self):
        return self.random.random() < 0.5

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def spelled(self, axis, shape):
        return axis - len(shape) * self.chance()

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{slot}" for slot in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return self.random.choice(names)

    def constant(self, values, dtype=np.int64):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, shape):
        """Random, and often the same along the first axis, as if folded from one sample."""
        drawn = [1, *shape[1:]] if shape and self.chance() else shape
        return self.constant(np.broadcast_to(self.numbers.normal(size=drawn), shape), np.float32)

    def sizes(self, numbers):
        """A constant, or a list that takes equal sizes from any earlier value's shape."""
        if self.chance() or not numbers:
            return self.constant(numbers)
        parts = []
        for number in numbers:
            name, shape = self.random.choice(self.values)
            if number in shape and self.chance():
                index = self.constant([shape.index(number)])
                parts.append(self.node("Gather", self.node("Shape", name), index))
            else:
                parts.append(self.constant([number]))
        return self.node("Concat", *parts, axis=0)

    def with_axes(self, op_type, name, axes, since, **attributes):
        if self.opset < since:
            return self.node(op_type, name, axes=axes, **attributes)
        return self.node(op_type, name, self.constant(axes), **attributes)

    def partner(self, shape):
        """Another value of this shape: an earlier one, a constant, or one filled at run time."""
        alike = [name for name, its in self.values if math.prod(its) == math.prod(shape)]
        if alike and self.chance():
            return self.node("Reshape", self.random.choice(alike), self.sizes(shape))
        if self.chance():
            return self.weights(shape)
        smaller = [1 if self.chance() else size for size in shape]
        return self.node("Abs", self.node("Expand", self.weights(smaller), self.sizes(shape)))

    def step_reshape(self, name, shape):
        rest, target = math.prod(shape), []
        for _ in range(self.random.randint(0, 3)):
            target.append(self.random.choice([n for n in (1, 1, 2, 3, 4) if rest % n == 0]))
            rest //= target[-1]
        target.insert(self.random.randint(0, len(target)), rest)
        written = [
            0 if [n] == shape[at : at + 1] and self.chance() else n for at, n in enumerate(target)
        ]
        if self.chance():
            written[self.axis(target)] = -1
        return self.node("Reshape", name, self.sizes(written)), target

    def step_flatten(self, name, shape):
        axis = self.random.randint(0, len(shape))
        result = [math.prod(shape[:axis]), math.prod(shape[axis:])]
        return self.node("Flatten", name, axis=axis), result

    def step_squeeze(self, name, shape):
        units = [axis for axis, size in enumerate(shape) if size == 1]
        if not units or self.chance():
            return self.node("Squeeze", name), [size for size in shape if size != 1]
        axis = self.random.choice(units)
        written = self.with_axes("Squeeze", name, [self.spelled(axis, shape)], 13)
        return written, shape[:axis] + shape[axis + 1 :]

    def step_unsqueeze(self, name, shape):
        axis = self.random.randint(0, len(shape))
        shape.insert(axis, 1)
        return self.with_axes("Unsqueeze", name, [self.spelled(axis, shape)], 13), shape

    def step_transpose(self, name, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.node("Transpose", name, perm=order), [shape[axis] for axis in order]

    def step_combine(self, name, shape):
        other = [1 if self.chance() and self.chance() else size for size in shape]
        other = other[self.random.choice([0, 0, 1]) :]
        return self.node(self.random.choice(["Add", "Mul"]), name, self.partner(other)), shape

    def step_scale_by_size(self, name, shape):
        size = self.node("Gather", self.node("Shape", name), self.constant(self.axis(shape)))
        size = self.node(self.random.choice(["Add", "Mul"]), size, self.constant(2))
        return self.node("Div", name, self.node("Cast", size, to=TensorProto.FLOAT)), shape

    def step_concat(self, name, shape):
        axis, other = self.axis(shape), list(shape)
        other[axis] = self.random.choice([1, shape[axis]])
        joined = self.node("Concat", self.partner(other), name, axis=self.spelled(axis, shape))
        shape[axis] += other[axis]
        return joined, shape

    def step_split(self, name, shape):
        axis = self.axis(shape)
        if shape[axis] % 2:
            return None
        shape[axis] //= 2
        parts, where = [shape[axis]] * 2, self.spelled(axis, shape)
        if self.opset < 13:
            return self.node("Split", name, outputs=2, axis=where, split=parts), shape
        return self.node("Split", name, self.sizes(parts), outputs=2, axis=where), shape

    def step_slice(self, name, shape):
        axis = self.axis(shape)
        start = self.random.randrange(shape[axis]) * self.chance()
        end = self.random.choice([self.random.randint(start + 1, shape[axis]), shape[axis], 99])
        bounds = self.sizes([start - shape[axis] * self.chance()]), self.sizes([end])
        shape[axis] = min(end, shape[axis]) - start
        return self.node("Slice", name, *bounds, self.constant([self.spelled(axis, shape)])), shape

    def step_repeat(self, name, shape):
        if self.chance():
            times = [self.random.choice([1, 1, 2]) for _ in shape]
            return self.node("Tile", name, self.sizes(times)), list(
                np.multiply(shape, times).tolist()
            )
        grown = [2] * self.chance() + [size + (size == 1) * self.chance() for size in shape]
        return self.node("Expand", name, self.sizes(grown)), grown

    def step_pad(self, name, shape):
        axis = self.axis(shape)
        shape[axis] += 1
        pads = [int(at == axis) for at in range(2 * len(shape))]
        return self.node("Pad", name, self.constant(pads)), shape

    def step_reduce(self, name, shape):
        axis, keeps = self.axis(shape), self.chance()
        op_type, since = self.random.choice([("ReduceSum", 13), ("ReduceMax", 18)])
        reduced = self.with_axes(op_type, name, [self.spelled(axis, shape)], since, keepdims=keeps)
        return reduced, shape[:axis] + [1] * keeps + shape[axis + 1 :]

    def step_normalize(self, name, shape):
        axis = self.spelled(self.axis(shape), shape)
        if self.chance():
            return self.node("CumSum", name, self.constant(axis)), shape
        return self.node("Softmax", name, axis=axis), shape

    def step_matmul(self, name, shape):
        stack = shape[:-2] if self.chance() else []
        if self.chance():
            other = self.partner([*stack, shape[-1], 2])
            return self.node("MatMul", name, other), [*shape[:-1], 2]
        other = self.partner([*stack, 3, shape[-2:][0]])
        return self.node("MatMul", other, name), [*shape[:-2], 3, *shape[1:][-1:]]

    def indices(self, size, shape):
        return self.numbers.integers(-size * self.chance(), size, shape)

    def step_gather(self, name, shape):
        axis, taken = self.axis(shape), self.random.choice([[], [1], [2], [1, 2], [2, 1]])
        indices = self.constant(self.indices(shape[axis], taken))
        gathered = self.node("Gather", name, indices, axis=self.spelled(axis, shape))
        return gathered, shape[:axis] + taken + shape[axis + 1 :]

    def step_gather_elements(self, name, shape):
        axis = self.axis(shape)
        indices = self.constant(self.indices(shape[axis], shape))
        return self.node("GatherElements", name, indices, axis=axis), shape

    def step_index_nd(self, name, shape):
        width, taken = self.axis(shape) + 1, self.random.choice([[], [1], [1, 1]])
        columns = [self.indices(size, taken) for size in shape[:width]]
        indices, part = self.constant(np.stack(columns, -1)), taken + shape[width:]
        if self.chance():
            return self.node("GatherND", name, indices), part
        return self.node("ScatterND", name, indices, self.partner(part)), shape
