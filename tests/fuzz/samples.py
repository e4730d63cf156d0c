"""Small models with many features, to start the fuzzers from."""

from onnx import helper, numpy_helper
from support import build, noise


def samples():
    plain = build(
        """g (float[1, 4, 2, 2] x, uint8[1, 16] m) => (float[1, 16] y)
        <int64[2] s = {1, -1}, float[1] c = {2}, float[1, 4, 2, 2] a> {
        [n] a = Mul(x, c)  b = Transpose<perm = [0, 2, 3, 1]>(a)  [k] r = Reshape(b, s)
        f = Cast<to = 1>(m)  t = Add(r, f)  y = Softmax(t) }""",
        opset=11,
    )
    nested = build(
        """g (float[N, 2] x, bool c) => (float[N, 2] y) <int64 s = {3}> {
        [n] a = local.F(x)
        [k] y = Loop(s, c, a) <body = b (int64 i, bool m, float[N, 2] b)
                => (bool d, float[N, 2] o) {
            d = Identity(m)
            t = If(c) <then_branch = p () => (float[N, 2] r) { r = Neg(x) },
                       else_branch = q () => (float[N, 2] r) { r = Abs(a) }>
            o = Mul(b, t) }> }
        <domain: "local", opset_import: ["" : 17]> F (p) => (f) { f = Relu(p) }""",
        imports=', "local" : 1',
    )
    old = build(
        """g (float[1, 20] x, float[20, 20] c) => (float[1, 20] y) {
        [n] a = MatMul(x, c)  [k] y = Relu(a) }""",
        opset=9,
        ir_version=3,
    )
    old.graph.initializer.append(numpy_helper.from_array(noise(20, 20), "c"))
    typed = build("g () => (int64[600] y) { y = Identity(c) }")
    typed.graph.initializer.append(helper.make_tensor("c", 7, [600], range(600)))
    image = build(
        """g (float[1, 4, 4, 4] x) => (float[1, 4, 16] y)
        <int64[4] m = {1, 4, 4, 4}, int64[1] o = {-1}> {
        [n] a = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  b = Resize(a, "", "", m)
        t = Add(b, x)  f = Shape<end = 2>(t)  s = Concat<axis = 0>(f, o)  [k] r = Reshape(t, s)
        y = Add(r, c) }"""
    )
    image.graph.initializer.append(numpy_helper.from_array(noise(1, 4, 16), "c"))
    return [plain, nested, old, typed, image]
