import onnx
import pytest
from batch_oracle import check, operators
from support import build, refusal

LOCAL = ', "local" : 1'
HEADER = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def test_both_branches_are_followed_and_a_constant_one_is_repeated():
    graph = """g (float[1, 2, 2] x) => (float[1, 4] y) <float limit = {%s}> {
        noise = Constant <value = float {0.5}> () s = Sin(noise) go = Less(s, limit)
        r = If (go) <
            then_branch = a () => (float[1, 4] flat) <int64[2] t = {1, 4}> { flat = Reshape(x, t) },
            else_branch = b () => (float[1, 4] ones)
                { ones = Constant <value = float[1, 4] {1, 2, 3, 4}> () }>
        f = Flatten(x) y = Mul(r, f) }"""
    for limit in (0, 1):
        check(build(graph % limit))


def test_a_branch_on_the_batch_size_goes_the_way_that_it_went():
    check(
        build("""g (float[1, 4] x) => (float[1, 4] y) <int64[1] one = {1}> {
        n = Shape <end = 1> (x) alone = Equal(n, one)
        y = If (alone) <
            then_branch = a () => (float[1, 4] p) { p = Sin(x) },
            else_branch = b () => (float[1, 4] q) { q = Cos(x) }> }""")
    )


def test_a_branch_on_the_samples_is_refused():
    model = build("""g (float[1] x) => (float[1] y) <float zero = {0}> { go = Less(x, zero)
        [choice] y = If (go) <
            then_branch = a () => (float[1] p) { p = Sin(x) },
            else_branch = b () => (float[1] q) { q = Cos(x) }> }""")
    assert 'If node "choice" decides for all samples' in refusal(model, "set_batch { to: 2 }")


@pytest.mark.parametrize("old", [1, 2])
def test_a_loop_carries_the_batch_from_a_constant_start(old):
    check(
        build(f"""g (float[{old}, 3, 2] x) => (float[{old}, 2] y, float[3, {old}, 2] all)
        <int64 trips = {{3}}, int64[2] shape = {{{old}, 2}}> {{
        start = ConstantOfShape(shape)
        y, all = Loop (trips, "", start) <body = b (int64 i, bool go, float[{old}, 2] sum)
            => (bool on, float[{old}, 2] next, float[{old}, 2] each) {{
            on = Identity(go) row = Gather <axis = 1> (x, i) flat = Reshape(row, shape)
            next = Add(sum, flat) each = Sin(next) }}> }}""")
    )


def test_a_body_that_hides_the_inputs_name_still_gets_the_batch_size():
    check(
        build("""g (float[1, 2] x) => (float[1, 1, 4] y)
        <int64 trips = {1}, float[7] other = {1, 2, 3, 4, 5, 6, 7}, float[1, 2] c = {1, 2}> {
        s = Sin(x)
        same, y = Loop (trips, "", other) <body = b (int64 i, bool go, float[7] x)
            => (bool on, float[7] next, float[1, 4] each)
            { on = Identity(go) next = Neg(x) each = Concat <axis = 1> (c, s) }> }""")
    )


def test_a_carried_value_may_grow():
    check(
        build("""g (float[1, 2] x) => (float[1, ?] y) <int64 trips = {2}> {
        y = Loop (trips, "", x) <body = b (int64 i, bool go, float[1, ?] text)
            => (bool on, float[1, ?] next)
            { on = Identity(go) s = Sin(text) next = Concat <axis = 1> (text, s) }> }""")
    )


def test_a_scan_runs_along_time_but_not_along_the_batch():
    graph = """g (float[1, 1, 2] x) => (float[1, 2] y, float[1, 1, 2] all)
        <float[1, 2] start = {1, 2}> {
        y, all = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [%d],
            scan_output_axes = [1], body = b (float[1, 2] sum, float[1, 2] row)
            => (float[1, 2] next, float[1, 2] each) { next = Add(sum, row) each = Sin(next) }> }"""
    check(build(graph % 1))
    longer = build((graph % 0).replace("1, 1, 2", "1, 3, 2").replace("[1, 2] row", "[3, 2] row"))
    assert "Scan node" in refusal(longer, "set_batch { to: 2 }")


def test_calls_that_need_the_same_edits_share_their_function():
    model = build(
        f"""g (float[1, 2, 2] x) => (float[1, 6] y)
        {{ a = local.Flat(x) n = Neg(x) b = local.Flat(n) y = Mul(a, b) }}
        {HEADER} Flat (p) => (q) {{
            t = Constant <value = int64[2] {{1, -1}}> () f = Reshape(p, t)
            c = Constant <value = float[1, 2] {{1, 2}}> () q = Concat <axis = 1> (c, f) }}""",
        imports=LOCAL,
    )
    for new in check(model):
        assert len(new.functions) == 1
        assert operators(new) == operators(model)


def test_a_call_for_weights_keeps_the_function_as_it_was():
    model = build(
        f"""g (float[1, 2, 2] x) => (float[1, 4] y) <float[1, 2, 2] w = {{1, 2, 3, 4}}>
        {{ a = local.Outer(w) b = local.Outer(x) y = Mul(a, b) }}
        {HEADER} Outer (p) => (q) {{ q = local.Flat(p) }}
        {HEADER} Flat (p) => (q)
            {{ t = Constant <value = int64[2] {{1, 4}}> () q = Reshape(p, t) }}""",
        imports=LOCAL,
    )
    for new in check(model):
        assert new.functions[:2] == model.functions[:]
        assert len(new.functions) == 4


def test_a_target_may_reach_a_function_as_an_attribute_or_an_input():
    model = build(
        f"""g (float[1, 2, 2] x) => (float[1, 4] y) <int64[3] t = {{1, 4, 1}}> {{
            a = local.ByInput(x, t) b = local.ByAttribute <shape = [1, 2, 2]> (a)
            y = local.ByAttribute <shape = [1, 4]> (b) }}
        {HEADER} ByInput (p, s) => (q) {{ q = Reshape(p, s) }}
        {HEADER} ByAttribute <shape> (p) => (q)
            {{ s = Constant <value_ints: ints = @shape> () q = Reshape(p, s) }}""",
        imports=LOCAL,
    )
    for new in check(model):
        onnx.checker.check_model(new, full_check=True)


def test_a_refusal_inside_a_function_names_the_call():
    model = build(
        f"""g (float[1, 4] x) => (float[1, 4] y) {{ [caller] y = local.Mix(x) }}
        {HEADER} Mix (p) => (q) {{ [inner] q = Softmax <axis = 0> (p) }}""",
        imports=LOCAL,
    )
    message = refusal(model, "set_batch { to: 2 }")
    assert '"caller"' in message
    assert 'function Mix > Softmax node "inner"' in message
