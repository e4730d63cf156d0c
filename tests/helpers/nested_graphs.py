"""Random models with subgraphs and functions, in which every value but `c` is float[N, 2, 3]."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SHAPE = ["N", 2, 3]
NAMES = [*"abdefghijk", "1", "2", "3", "a_2", "x/y"]
"""Few, so that scopes, steps and joined models often want the same one."""


def declared(name, elem=onnx.TensorProto.FLOAT, shape=SHAPE):
    return helper.make_tensor_value_info(name, elem, shape)


class Generator:
    def __init__(self, rng):
        self.rng = rng
        self.opset = rng.choice([11, 13, 18])
        self.ir_version = rng.choice([3, 7, 8, 8])
        self.serial = 0

    def model(self):
        rng = self.rng
        scope = Scope(self, ["x", "z"], {"x", "z", "c"}, depth=0)
        scope.fill(rng.randint(2, 7))
        results = dict.fromkeys([scope.values[-1], rng.choice(scope.values[2:])])
        inputs = [declared("x"), declared("z"), declared("c", onnx.TensorProto.BOOL, [])]
        if self.ir_version == 3:
            inputs += [declared(t.name, t.data_type, t.dims) for t in scope.initializers]
        if rng.random() < 0.15:
            rng.shuffle(scope.nodes)
        graph = scope.graph(inputs, map(declared, results))
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        model = helper.make_model(graph, ir_version=self.ir_version, opset_imports=imports)
        if self.ir_version == 8:
            body = [
                helper.make_node("Softmax", ["a"], ["d"]),
                helper.make_node("Sub", ["d", "a"], ["b"]),
            ]
            model.functions.append(
                helper.make_function("local", "F", ["a"], ["b"], body, imports[:1])
            )
        return onnx.shape_inference.infer_shapes(model) if rng.random() < 0.4 else model


class Scope:
    def __init__(self, generator, values, taken, depth):
        self.generator, self.rng, self.depth = generator, generator.rng, depth
        self.values, self.taken = list(values), set(taken)
        self.nodes, self.initializers = [], []

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, "g", inputs, list(outputs), self.initializers)

    def fresh(self):
        self.generator.serial += 1
        free = [name for name in NAMES if name not in self.taken]
        name = self.rng.choice(free or [f"v{self.generator.serial}"])
        self.taken.add(name)
        return name

    def add(self, op_type, *inputs, **attributes):
        output = self.fresh()
        name = self.rng.choice([None, f"n{self.generator.serial}"])
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def constant(self, data):
        if self.rng.random() < 0.5 or (self.depth and self.generator.ir_version == 3):
            return self.add("Constant", value=numpy_helper.from_array(data))
        self.initializers.append(numpy_helper.from_array(data, self.fresh()))
        return self.initializers[-1].name

    def fill(self, count):
        kinds = [self.unary, self.unary, self.binary, self.weighted, self.softmax, self.centred]
        kinds += [self.branch, self.loop] * (self.depth < 2)
        kinds += [self.call] * (self.generator.ir_version == 8)
        for _ in range(count):
            self.values.append(self.rng.choice(kinds)(self.rng.choice(self.values[-3:])))

    def unary(self, value):
        return self.add(self.rng.choice(["Identity", "Neg", "Tanh"]), value)

    def binary(self, value):
        return self.add(self.rng.choice(["Add", "Sub"]), value, self.rng.choice(self.values))

    def weighted(self, value):
        weight = np.float32([self.rng.uniform(-1, 1) for _ in range(3)])
        return self.add("Mul", value, self.constant(weight))

    def softmax(self, value):
        return self.add("Softmax", value, axis=self.rng.choice([None, 1, 2, -1]))

    def centred(self, value):
        if self.generator.opset < 18:
            return self.add("Sub", value, self.add("ReduceMean", value, axes=[-1]))
        return self.add("Sub", value, self.add("ReduceMean", value, self.constant(np.int64([1]))))

    def call(self, value):
        return self.add("F", value, domain="local")

    def inner(self):
        return Scope(self.generator, self.values, self.taken, self.depth + 1)

    def branch(self, _):
        graphs, scopes = {}, [self.inner(), self.inner()]
        for role, scope in zip(("then_branch", "else_branch"), scopes, strict=True):
            scope.fill(self.rng.randint(1, 3))
            graphs[role] = scope.graph([], [declared(scope.values[-1])])
        return self.enclose(self.add("If", "c", **graphs), scopes)

    def loop(self, value):
        count, scope = self.constant(np.array(2, np.int64)), self.inner()
        step, going = scope.fresh(), scope.fresh()
        # A body's input may shadow an outer value.
        carried = self.rng.choice([value, scope.fresh()])
        scope.values.append(carried)
        scope.fill(self.rng.randint(1, 3))
        flag = onnx.TensorProto.BOOL, []
        inputs = [
            declared(step, onnx.TensorProto.INT64, []),
            declared(going, *flag),
            declared(carried),
        ]
        outputs = [declared(scope.add("Identity", going), *flag), declared(scope.values[-1])]
        body = scope.graph(inputs, outputs)
        return self.enclose(self.add("Loop", count, "", value, body=body), [scope])

    def enclose(self, result, scopes):
        """onnxruntime may run any later node first, and then refuses a name that it repeats."""
        self.taken.update(*(scope.taken for scope in scopes))
        return result
