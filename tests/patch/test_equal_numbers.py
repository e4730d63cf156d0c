"""Steps that must keep a model's numbers, on seeded random graphs with nested branches."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import build, patched, run

MOVES = [
    "{r} = Transpose({a})",
    "{r} = Identity({a})",
    "{r} = Gather({a}, swap)",
    "{r} = Where(mask, {a}, {b})",
    "{r} = Where(mask, {a}, nine)",
    "{r}_all = Concat<axis=0>({a}, {b})  {r}, {r}_rest = Split({r}_all)",
    "{r} = Add({a}, {b})",
    "{r} = Div({a}, nine)",
    "{r}_f = Cast<to=1>({a})  {r}_s = Sqrt({r}_f)  {r} = Cast<to=6>({r}_s)",
    "{r}_n = Neg({a})  {r} = Neg({r}_n)",
]
FEEDS = {"x": np.int32([[1, 20], [33, 100]]), "z": np.int32([[7, 0], [90, 5]])}


def body(rng, visible, depth):
    """Nodes and their last value. Sibling branches and later nodes reuse the same names."""
    visible, lines = list(visible), []
    for _ in range(rng.randint(2, 4)):
        result = f"v{len(visible)}"
        if depth < 3 and rng.random() < 0.3:
            branches = [body(rng, visible, depth + 1) for _ in range(2)]
            then, other = (f"b () => (int32[2,2] {last}) {{ {nodes} }}" for nodes, last in branches)
            condition = rng.choice(["c", "d", "not_c"])
            line = f"{result} = If({condition}) <then_branch = {then}, else_branch = {other}>"
        else:
            line = rng.choice(MOVES).format(r=result, a=visible[-1], b=rng.choice(visible))
        lines.append(f"[n{len(lines)}] {line}")
        visible.append(result)
    return "\n".join(lines), visible[-1]


def random_model(seed):
    nodes, last = body(random.Random(seed), FEEDS, 0)
    graph = f"""g (int32[2,2] x, int32[2,2] z, bool c, bool d) => (int32[2,2] {last})
        <int64[2] swap = {{1,0}}, bool[2] mask = {{1,0}}, int32 nine = {{9}}> {{
        not_c = Not(c)  {nodes}
    }}"""
    return build(graph), last


def each_case():
    for c, d in itertools.product([True, False], repeat=2):
        yield {**FEEDS, "c": np.array(c), "d": np.array(d)}


@pytest.mark.parametrize("seed", range(10))
def test_freeze(seed):
    model, _ = random_model(seed)
    for feeds in each_case():
        steps = f'freeze {{ name: "c" values: {feeds["c"]} }}'
        result = patched(model, steps + 'expect { match { op_type: "If" input: "c" } count: 0 }')
        expected = run(model, **feeds)
        del feeds["c"]
        assert_array_equal(run(result, **feeds), expected)


@pytest.mark.parametrize("seed", range(10))
def test_set_type(seed):
    model, output = random_model(seed)
    names = random.Random(seed).sample(["x", "z", output], k=seed % 3 + 1)
    result = patched(model, f"infer_shapes {{ all: true }} set_type {{ name: {names} to: FLOAT }}")
    for feeds in each_case():
        [expected] = run(model, **feeds)
        feeds |= {name: feeds[name].astype(np.float32) for name in names if name in feeds}
        expected = expected.astype(np.float32) if output in names else expected
        assert_array_equal(run(result, **feeds)[0], expected, strict=True)


@pytest.mark.parametrize("seed", range(10))
def test_replace(seed):
    model, _ = random_model(seed)
    steps = """replace {
      find { node { op_type: "Neg" input: "@x" output: "@t" }
             node { op_type: "Neg" input: "@t" output: "@y" } }
      with { node { op_type: "Transpose" input: "@x" output: "v3" name: "n0" }
             node { op_type: "Transpose" input: "v3" output: "@y" } }
      count: ANY
    }
    expect { match { op_type: "Neg" } count: 0 }"""
    result = patched(model, steps)
    for feeds in each_case():
        assert_array_equal(run(result, **feeds), run(model, **feeds))
