"""Each ready step in a hint mends the fault that it is offered for."""

import re

import numpy as np
import pytest
from faulty_samples import ERRORS, WARNINGS, problems
from support import build, run

import onnxtext
from onnxtext.patch.language.reference import all_steps

SAMPLES = ERRORS | WARNINGS
HIDE_A_SECOND_FAULT = {
    "unknown-operator: in a subgraph",
    "unknown-attribute: now an input",
    "wrong-type: not allowed",
}
_STEP = rf"\b(?:{'|'.join(all_steps())}) \{{"


def offered(problem):
    """The steps in a hint, unless they have a gap for the user to fill."""
    found = re.search(_STEP + r".*\}", problem.hint or "")
    return found[0] if found and "..." not in found[0] else None


OFFERS = {name: step for name, text in SAMPLES.items() if (step := offered(problems(text)[0]))}


def test_many_hints_offer_a_step():
    assert len(OFFERS) >= 25


@pytest.mark.parametrize("name", OFFERS)
def test_the_step_in_the_hint_mends_the_fault(name):
    fault = problems(SAMPLES[name])[0]
    left = onnxtext.loads(SAMPLES[name]).patch(OFFERS[name]).check()
    assert (fault.code, fault.subject) not in [(item.code, item.subject) for item in left]
    errors = [item for item in left if item.severity == "error"]
    assert len(errors) == (1 if name in HIDE_A_SECOND_FAULT else 0)


def mended(model):
    document = onnxtext.load(model)
    result = document.patch(offered(document.check()[0]))
    assert not result.check()
    return result.to_bytes()


@pytest.mark.parametrize("declared", ["", "<float16[2] m>"])
def test_a_stale_cast_is_pointed_at_the_right_type(declared):
    model = build(f"""g (float16[2] x, int64[2] mask) => (float16[2] y) {declared}
        {{ m = Cast <to = 1> (mask) y = Mul(x, m) }}""")
    (y,) = run(mended(model), x=np.float16([2, 3]), mask=np.int64([1, 0]))
    assert (y.dtype, y.tolist()) == (np.float16, [2, 0])


def test_a_branch_that_returns_an_outer_value_gets_an_identity():
    model = build("""g (float[1] x, bool c) => (float[1] y) { n = Neg(x)
        y = If(c) <then_branch = t () => (float[1] n) { },
                   else_branch = e () => (float[1] b) { b = Abs(x) }> }""")
    data = mended(model)
    assert [run(data, x=np.ones(1, "f"), c=np.array(c))[0][0] for c in (True, False)] == [-1, 1]


REFUSALS = {
    "an input that is read": (
        build("g (float[1] x, float[1] k) => (float[1] y) <float[1] k = {2}> { y = Mul(x, k) }"),
        'remove_input { name: "k" }',
        "{hint}",
    ),
    "an attribute of a later opset": (
        build("g (float[2] x) => (int64[1] y) { y = Shape(x) }", opset=13),
        'set_node { match { op_type: "Shape" } attrs { start: 0 } }',
        "{hint} {step}",
    ),
    "constants that IR 3 lists": (
        build(
            "g (float[1] x, float[1] k) => (float[1] y) <float[1] k = {2}> { y = Mul(x, k) }", 8, 3
        ),
        "strip { what: INITIALIZER_INPUTS }",
        "{hint} {step}",
    ),
}


@pytest.mark.parametrize(("model", "step", "retry"), REFUSALS.values(), ids=REFUSALS)
def test_the_step_in_a_refusal_clears_the_way(model, step, retry):
    with pytest.raises(onnxtext.Error) as refused:
        onnxtext.load(model).patch(step)
    steps = retry.format(hint=offered(refused.value.diagnostics[0]), step=step)
    result = onnxtext.load(model).patch(steps)
    assert result.to_proto() != model and not result.check()
