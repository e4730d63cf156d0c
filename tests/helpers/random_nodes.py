"""Single nodes with random shapes and attributes. Many of them can't run, which is meant."""

import random

import numpy as np
from onnx import helper, numpy_helper


class RandomNode:
    """Each `make_` method gives an operator, its fed shapes, its constants and attributes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset = self.random.choice([13, 18, 22])
        self.outputs = 1

    def model_and_feeds(self, kind):
        op_type, shapes, constants, attributes = getattr(self, f"make_{kind}")()
        feeds = [np.ones(shape, "f") for shape in shapes]
        fed = [helper.make_tensor_value_info(f"x{n}", 1, shape) for n, shape in enumerate(shapes)]
        names = ["" if it is None else f"c{n}" for n, it in enumerate(constants)]
        pairs = zip(constants, names, strict=True)
        tensors = [numpy_helper.from_array(np.asarray(it), name) for it, name in pairs if name]
        results = [f"y{n}" for n in range(self.outputs)]
        node = helper.make_node(op_type, [it.name for it in fed] + names, results, **attributes)
        graph = helper.make_graph([node], "g", fed, [], tensors)
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]

    def shape(self, least=1):
        return self.some(self.random.randint(least, 4), 1, 5)

    def near(self, shape):
        return [size if self.random.random() < 0.8 else self.pick(1, 1, 2) for size in shape]

    def axis(self, shape):
        return self.random.randint(-len(shape), len(shape) - 1)

    def window(self, rank):
        padding = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        found = padding if self.random.random() < 0.3 else {"pads": self.some(2 * rank, 0, 1)}
        dilations = {"dilations": self.some(rank, 1, 2)} if self.random.random() < 0.3 else {}
        return found | dilations | {"strides": self.some(rank, 1, 3)}

    def make_convolution(self):
        rank, groups, op_type = self.pick(1, 2), self.pick(1, 2), self.pick("Conv", "ConvTranspose")
        weights = [2 * groups, 2, *self.some(rank, 1, 4)]
        shapes = [
            [2, *self.near([2 * groups]), *self.some(rank, 1, 9)],
            weights,
            self.near(weights[:1]),
        ]
        extra = {"output_padding": self.some(rank, 0, 1)} if op_type != "Conv" else {}
        return op_type, shapes, [], {"group": groups, **extra, **self.window(rank)}

    def make_pool(self):
        rank, self.opset = self.pick(1, 2), self.pick(19, 22)
        attributes = {"kernel_shape": self.some(rank, 2, 4), "ceil_mode": self.pick(0, 1)}
        op_type = self.pick("MaxPool", "AveragePool", "LpPool")
        # With free dims, a window is taken to fit its input.
        return op_type, [[1, 2, *self.some(rank, 7, 12)]], [], attributes | self.window(rank)

    def make_slice(self):
        shape = self.shape()
        bounds = [[self.pick(*self.some(4, -6, 6), 2**63 - 1, -(2**63) + 1)] for _ in range(2)]
        return "Slice", [shape], [*bounds, [self.axis(shape)], [self.pick(1, 1, 2, 3, -1, -2)]], {}

    def make_reshape(self):
        shape = self.shape()
        sizes = self.random.sample(shape, len(shape))
        target = [self.pick(size, size, size, 0, -1, 2) for size in sizes]
        return "Reshape", [shape], [target], {}

    def make_broadcast(self):
        shape = self.shape()
        others = [self.near(shape)[self.pick(0, 1) :], self.near(shape)]
        op_type = self.pick("Add", "Max", "PRelu", "MatMul")
        return op_type, [self.near(shape), *others[: 2 if op_type == "Max" else 1]], [], {}

    def make_gemm(self):
        rows, inner, columns = self.some(3, 1, 4)
        flips = {"transA": self.pick(0, 1), "transB": self.pick(0, 1)}
        left, right = (
            [rows, inner][:: 1 - 2 * flips["transA"]],
            [inner, columns][:: 1 - 2 * flips["transB"]],
        )
        return (
            "Gemm",
            [left, self.near(right), self.near([rows, columns])[self.pick(0, 1) :]],
            [],
            flips,
        )

    def make_einsum(self):
        equation = self.pick("ab,bc", "ab,ab->a", "...a,...a->...", "ba,bc->ca", "a...,ab->b...")
        return "Einsum", [self.near([3, 3]), self.near([3, 3])], [], {"equation": equation}

    def make_concat(self):
        shape = self.shape()
        return "Concat", [shape, self.near(shape), self.near(shape)], [], {"axis": self.axis(shape)}

    def make_split(self):
        shape, self.outputs = self.shape(), self.pick(2, 3)
        sizes = [self.some(self.outputs, 0, 3)] if self.pick(0, 1) else []
        count = {"num_outputs": self.outputs} if self.opset >= 18 and not sizes else {}
        return "Split", [shape], sizes, {"axis": self.axis(shape), **count}

    def make_repeat(self):
        shape, op_type = self.shape(), self.pick("Expand", "Tile", "Pad")
        sizes = self.some(2 * len(shape), -1, 2) if op_type == "Pad" else self.near(shape)
        return op_type, [self.near(shape)], [sizes], {}

    def make_resize(self):
        scales = np.float32([1, 1, *(self.pick(0.5, 0.7, 1.5, 2, 1 / 3, 0.1) for _ in range(2))])
        given = [None, scales] if self.pick(0, 1) else [None, None, [1, 2, *self.some(2, 1, 9)]]
        return "Resize", [[1, 2, *self.some(2, 3, 30)]], given, {}

    def make_axes(self):
        shape, self.opset = self.near(self.shape()), 18
        op_type = self.pick("Squeeze", "Unsqueeze", "ReduceMax", "ReduceSum")
        axes = np.int64([self.axis(shape) for _ in range(self.pick(0, 1, 1, 2))])
        kept = {"keepdims": self.pick(0, 1)} if op_type.startswith("Reduce") else {}
        return op_type, [shape], [axes] if len(axes) or self.pick(0, 1) else [], kept

    def make_indexing(self):
        shape, op_type = self.shape(), self.pick("Gather", "GatherElements", "GatherND", "TopK")
        if op_type == "TopK":
            self.outputs = 2
            return op_type, [shape], [self.some(1, 1, 4)], {"axis": self.axis(shape)}
        indices = np.full(self.near(shape), self.random.randint(-3, 3))
        return (
            op_type,
            [shape],
            [indices],
            {} if op_type == "GatherND" else {"axis": self.axis(shape)},
        )

    def make_recurrent(self):
        (op_type, gates), ways = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), self.pick(1, 2)
        self.outputs = 2
        shapes = [[4, 3, 5], self.near([ways, 2 * gates, 5]), [ways, 2 * gates, 2]]
        direction = "forward" if ways == 1 else "bidirectional"
        return op_type, shapes, [], {"hidden_size": 2, "direction": direction}

    def make_normalization(self):
        shape, self.opset = self.shape(3), 18
        op_type, count = self.pick(
            ("BatchNormalization", 4), ("InstanceNormalization", 2), ("LayerNormalization", 2)
        )
        own = shape[-1:] if op_type == "LayerNormalization" else shape[1:2]
        return op_type, [shape, *[self.near(own)] * count], [], {}


KINDS = [name.removeprefix("make_") for name in vars(RandomNode) if name.startswith("make_")]
