import random
import re
from functools import partial

import numpy as np
import onnx
import pytest
from faults import posix
from mutations import mutant, repacked
from recordings import node_called, sample_model, save
from support import build, cli, noise, patched, run, with_constants

import onnxtext
from onnxtext.cli import run as run_command

MARKED = re.compile(r"(?ms)^<<<<<<< ours\n(.*?)^=======\n(.*?)^>>>>>>> theirs\n")
ALPHA = 'set_node { match { name: "act" } attrs { alpha: %s } }'


def node(op_type, source="@in", result="@out"):
    return f'node {{ op_type: "{op_type}" input: "{source}" output: "{result}" }}'


def merge(folder, *sides, output="out.onnx", options=()):
    """The result's bytes, or None for a conflict. A side is a proto, bytes or a text."""
    paths = [
        save(side.encode(), folder / f"{name}.txtpb")
        if isinstance(side, str)
        else save(side, folder / f"{name}.onnx")
        for name, side in zip(("base", "ours", "theirs"), sides, strict=True)
    ]
    for stale in folder.glob("out.*"):
        stale.unlink()
    status = run_command(["merge", *map(str, paths), "-o", str(folder / output), *options])
    assert status == (0 if (folder / output).exists() else 1)
    return None if status else (folder / output).read_bytes()


def resolved(folder, side):
    path = folder / "resolved.txtpb"
    text, count = MARKED.subn(rf"\{side}", (folder / "out.conflict.txtpb").read_text())
    assert count
    path.write_text(text)
    return onnxtext.load(path)


# Each edit touches something that no other does, and no other's selector depends on.
EDITS = [
    ALPHA % 0.5,
    'set_node { match { name: "dense" } attrs { beta: 2 } }',
    'set_node { match { name: "dense" } attrs { alpha: 3 } }',
    'set_node { match { op_type: "Neg" } op_type: "Abs" }',
    'set_node { match { op_type: "Add" } op_type: "Sub" }',
    'set_tensor { name: "shape" values: [0, 4, 8] }',
    f'set_tensor {{ name: "w" values: {list(range(1024))} }}',
    'set_tensor { name: "two" values: 3 }',
    'set_meta { key: "one" value: "1" }',
    'set_meta { key: "two" value: "2" }',
    'set_meta { unset: "author" }',
    'set_model { producer_name: "me" }',
    'remove { match { name: "drop" } }',
    f'insert {{ after: "d" {node("Tanh")} }}',
    f'insert {{ after: "y" {node("Sigmoid")} }}',
    f'insert {{ {node("Cos", "a", "cosine")} }} add_output {{ name: "cosine" }}',
    f'insert {{ {node("Sin", "b", "sine")} }} add_output {{ name: "sine" }}',
    'rename { from: "a" to: "hidden" }',
    'rename { from: "b" to: "active" }',
    'rename { from: "w" to: "kernel" }',
    'rename { from: "x" to: "image" }',
    'rename { from: "u" to: "argument" }',
    'rename { kind: NODE from: "act" to: "leaky" }',
]


def unordered(model):
    """A model but for the order of its lists, which two sets of additions leave open."""
    graph = model.graph
    for entries in (
        graph.node,
        graph.output,
        model.metadata_props,
        *(n.attribute for n in graph.node),
    ):
        entries.sort(key=lambda entry: entry.SerializeToString())
    return model


@pytest.mark.parametrize("seed", range(30))
def test_independent_edits_merge_in_either_order_and_none_is_dropped(seed, tmp_path):
    chance, base = random.Random(seed), sample_model()
    owners = [chance.randrange(4) for _ in EDITS]
    ours, theirs, both = (
        patched(base, "\n".join(e for e, o in zip(EDITS, owners, strict=True) if o in wanted))
        for wanted in ({0}, {1}, {0, 1})
    )
    merged = merge(tmp_path, base, ours, theirs)
    assert merged == merge(tmp_path, base, theirs, ours)
    assert unordered(onnx.load_from_string(merged)) == unordered(both)


@pytest.mark.parametrize("seed", range(20))
def test_laws_for_edits_of_any_field(seed, tmp_path):
    chance, options = random.Random(seed), ["--no-check"]
    base = mutant(sample_model(), chance, chance.choice([0, 5]))
    ours, theirs = (mutant(base, chance, chance.choice([1, 3, 10])) for _ in range(2))
    packed = repacked(theirs.SerializeToString(), lambda _: seed % 2)
    for sides in ((base, base, packed), (base, packed, base), (base, packed, packed)):
        assert merge(tmp_path, *sides, options=options) == packed
    merged = merge(tmp_path, base, ours, theirs, options=options)
    assert merged == merge(tmp_path, base, theirs, ours, options=options)
    # Beside a change of ours that clashes with nothing, theirs must be made one by one.
    if not base.HasField("model_version") and not theirs.HasField("model_version"):
        marked, expected = mutant(base, chance, 0), mutant(theirs, chance, 0)
        marked.model_version = expected.model_version = 99
        assert (
            merge(tmp_path, base, marked, theirs, options=options) == expected.SerializeToString()
        )


def test_a_rename_merges_with_a_new_reader(tmp_path):
    base = sample_model()
    ours = patched(base, 'rename { from: ["a", "b"] to: ["b", "a"] }')
    theirs = patched(base, f'insert {{ {node("Cos", "a", "e")} }} add_output {{ name: "e" }}')
    feeds = {"x": noise(2, 32), "flag": np.array(True)}
    merged = merge(tmp_path, base, ours, theirs)
    for found, expected in zip(run(merged, **feeds), run(theirs, **feeds), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_new_node_follows_what_it_reads(tmp_path):
    base = sample_model()
    ours = sample_model()
    ours.graph.node.insert(2, onnx.helper.make_node("Abs", ["a"], ["e"]))
    theirs = sample_model()
    node_called(theirs, "act").input[0] = node_called(ours, "act").input[0] = "x"
    theirs.graph.node.insert(3, theirs.graph.node.pop(0))
    onnx.checker.check_model(merge(tmp_path, base, ours, theirs))


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        (ALPHA % 2, ALPHA % 3, 'node "act" > attribute "alpha"'),
        (ALPHA % 2, 'remove { match { name: "act" } }', "they removed it"),
        ('remove { match { name: "act" } }', ALPHA % 2, "we removed it"),
        ('rename { from: "a" to: "m" }', 'rename { from: "a" to: "n" }', 'renamed "a" to "m"'),
        ('rename { from: "a" to: "m" }', 'rename { from: "d" to: "m" }', "different values"),
        ('rename { from: "c" to: "m" }', 'remove { match { name: "drop" } }', "they removed it"),
        (
            'set_meta { key: "k" value: "1" }',
            'set_meta { key: "k" value: "2" }',
            "both sides added",
        ),
        (EDITS[6], EDITS[6].replace("[0,", "[9,"), 'initializer "w"'),
        (EDITS[13], EDITS[13].replace("Tanh", "Abs"), "input 0"),
    ],
)
def test_a_conflict_leaves_a_text_to_resolve(ours, theirs, reason, tmp_path, capsys):
    base = sample_model()
    sides = patched(base, ours + EDITS[11]), patched(base, theirs + EDITS[8])
    assert merge(tmp_path, base, *sides) is None
    assert reason in capsys.readouterr().err
    choices = [resolved(tmp_path, side).to_proto() for side in (1, 2)]
    assert choices[0] != choices[1]
    assert all(m.producer_name == "me" and "one" in str(m.metadata_props) for m in choices)
    if "remove" not in ours + theirs:
        for side in (1, 2):
            onnx.checker.check_model(resolved(tmp_path, side).to_bytes(), full_check=True)


def test_changes_that_clash_only_in_meaning_are_a_conflict(tmp_path, capsys):
    base = sample_model()
    ours = patched(base, 'remove { match { name: "drop" } }')
    theirs = patched(base, f'insert {{ {node("Cos", "c", "e")} }} add_output {{ name: "e" }}')
    assert merge(tmp_path, base, ours, theirs) is None
    assert '"c"' in capsys.readouterr().err
    assert resolved(tmp_path, 1).to_proto() == ours


@pytest.mark.parametrize(
    "change", ['rename { kind: DIM from: "N" to: "B" }', 'set_dim { symbol: "N" to: 2 }']
)
def test_a_new_output_follows_a_changed_symbol(change, tmp_path):
    base, output = sample_model(), 'add_output { name: "a" }'
    merged = merge(tmp_path, base, patched(base, change), patched(base, output))
    assert merged == patched(base, change + output).SerializeToString()


@pytest.mark.parametrize(("operator", "merges"), [("Softmax", False), ("Relu", True)])
def test_a_new_opset_must_not_change_what_a_new_node_means(operator, merges, tmp_path):
    base = build("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Abs (x) }", opset=12)
    sides = (
        patched(base, "set_opset { to: 14 }"),
        patched(base, f'insert {{ after: "x" {node(operator)} }}'),
    )
    for ours, theirs in (sides, sides[::-1]):
        assert (merge(tmp_path, base, ours, theirs) is not None) == merges


def test_inherited_problems_do_not_block(tmp_path, capsys):
    base = sample_model()
    node_called(base, "drop").op_type = "Identiti"
    ours = patched(base, 'rename { kind: NODE from: "drop" to: "odd" }')
    assert merge(tmp_path, base, ours, patched(base, ALPHA % 2), output="out.txtpb")
    assert "warning" in capsys.readouterr().err
    assert onnxtext.load(tmp_path / "out.txtpb").to_bytes()


def test_our_file_and_an_earlier_resolution_stay_intact(tmp_path):
    base = sample_model()
    merge(tmp_path, base, patched(base, ALPHA % 2), patched(base, ALPHA % 3))
    (tmp_path / "ours.conflict.txtpb").write_text("half resolved")
    before = (tmp_path / "ours.onnx").read_bytes()
    result = cli("merge", "base.onnx", "ours.onnx", "theirs.onnx", "-o", "ours.onnx", cwd=tmp_path)
    assert result.returncode == 1 and "ours.conflict-2.txtpb" in result.stderr
    assert (tmp_path / "ours.onnx").read_bytes() == before
    assert (tmp_path / "ours.conflict.txtpb").read_text() == "half resolved"
    assert (
        "conflict" in cli("encode", "ours.conflict-2.txtpb", cwd=tmp_path).stderr.split(": ", 1)[1]
    )


def commented(text, **comments):
    for name, comment in comments.items():
        text = re.sub(rf'(?m)^( *)(?=node .* name: "{name}")', rf"\1# {comment}\n\1", text)
    return text


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_texts_keep_the_comments_of_both_sides(ending, tmp_path):
    plain = onnxtext.load(sample_model()).text
    base = commented(plain, dense="old", fold="stale", drop="stays")
    ours = commented(base, act="ours", choose="both")
    theirs = commented(plain, dense="reworded", drop="stays", scale="theirs", choose="both")
    theirs = theirs.replace('output: "a"', 'output: "a"  # behind') + "# last\n"
    our_edit = 'rename { from: "a" to: "hidden" }'
    their_edit = f'insert {{ after: "d"\n# new\n{node("Tanh")} }}'
    sides = (
        base,
        onnxtext.loads(ours).patch(our_edit).text,
        onnxtext.loads(theirs).patch(their_edit).text,
    )
    expected = onnxtext.loads(commented(theirs, act="ours")).patch(our_edit + their_edit).text
    sides = [side.replace("\n", ending) for side in sides]
    for base, ours, theirs in (sides, sides[:1] + sides[:0:-1]):
        merged = merge(tmp_path, base, ours, theirs, output="out.txtpb").decode()
        assert merged == expected.replace("\n", ending)


def test_an_unchanged_text_gives_the_other_sides_bytes(tmp_path):
    base = onnxtext.load(sample_model()).text
    for edit in ("", ALPHA % 2):
        other = commented(onnxtext.loads(base).patch(edit).text, act="why").replace("  ", "\t")
        for sides in ((base, other), (other, base)):
            assert merge(tmp_path, base, *sides, output="out.txtpb").decode() == other


def test_renumbering_a_real_model_merges_with_a_new_reader(real_model, tmp_path):
    base = onnxtext.load(real_model("minilm"))
    graph = base.to_proto().graph
    inner = [name for entry in graph.node for name in entry.output if name != graph.output[0].name]
    shuffled = random.Random(0).sample(inner, len(inner))
    erf = next(entry.output[0] for entry in graph.node if entry.op_type == "Erf")
    renames = f"rename {{ from: {inner} to: {shuffled} }}"
    reader = f"insert {{ {node('Abs', erf, 'probe')} }}"
    sides = [side.to_bytes() for side in (base, base.patch(renames), base.patch(reader))]
    is_equal = merge(tmp_path, *sides) == base.patch(reader + renames).to_bytes()
    assert is_equal


def layers(seeds, steep=None, size=32):
    """Alike layers, numbered as an exporter would. Their weights alone tell them apart."""
    lines = [
        f"[m{i}] m{i} = MatMul (v{i}, w{i})"
        f"[a{i}] a{i} = LeakyRelu <alpha = {0.5 if seed == steep else 0.1}> (m{i})"
        f"[s{i}] v{i + 1} = Add (a{i}, v{i})"
        for i, seed in enumerate(seeds)
    ]
    body = " ".join([*lines, f"y = Neg (v{len(seeds)})"])
    model = build(f"net (float[1, {size}] v0) => (float[1, {size}] y) {{ {body} }}")
    for i, seed in enumerate(seeds):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(noise(size, size, seed=seed), f"w{i}")
        )
    return model


@pytest.mark.parametrize("gone", range(3))
@pytest.mark.parametrize("steep", range(3))
@pytest.mark.parametrize("size", [4, 32])
def test_an_edit_follows_its_layer_when_another_is_removed(gone, steep, size, tmp_path):
    export, left = partial(layers, size=size), [seed for seed in range(3) if seed != gone]
    merged = merge(tmp_path, export(range(3)), export(left), export(range(3), steep))
    assert merged == (None if gone == steep else export(left, steep).SerializeToString())


def test_removing_different_layers_is_not_the_same_change(tmp_path):
    assert merge(tmp_path, layers([0, 1]), layers([0]), layers([1])) is None
    for side, seed in ((1, 0), (2, 1)):
        assert resolved(tmp_path, side).to_proto() == layers([seed])


@pytest.mark.parametrize(
    "ours",
    [
        "y = local.G (x, k) } %s G (u, v) => (w) { w = Sub (u, v) }",
        "y = local.F (k, x) } %s F (v, u) => (w) { w = Sub (u, v) }",
        "y = Sub (x, k) } %s H (u) => (w) { w = Neg (u) }",
    ],
    ids=["renamed", "reordered", "removed"],
)
def test_a_new_call_of_a_function_that_changed_its_signature(ours, tmp_path, capsys):
    def model(body, outputs=""):
        header = f"net (float[2] x, float[2] k) => (float[2] y{outputs}) {{ "
        function = '<domain: "local", opset_import: ["" : 17]>'
        return build(header + body % function, imports=', "local" : 1')

    base = "y = local.F (x, k) } %s F (u, v) => (w) { w = Sub (u, v) }"
    theirs = model("t = Abs (x) z = local.F (t, t) " + base, ", float[2] z")
    assert merge(tmp_path, model(base), model(ours), theirs) is None
    assert "added this call" in capsys.readouterr().err
    assert merge(tmp_path, model(base), model(base.replace("Sub", "Add")), theirs)


def two_weights():
    graph = "g (float[2,64] x) => (float[2,64] y, float[2,999] z) {{ {} }}"
    model = build(graph.format("y = MatMul(x, v)  z = MatMul(x, w)"))
    return with_constants(model, v=noise(64, 64), w=noise(64, 999))


@posix
def test_a_damaged_weight_sends_nothing_into_a_pipe(tmp_path):
    onnxtext.load(two_weights()).save(tmp_path / "m.txtpb")
    stored = max((tmp_path / "onnx-weights").iterdir(), key=lambda file: file.stat().st_size)
    stored.write_bytes(stored.read_bytes()[::-1])
    result = cli("merge", *["m.txtpb"] * 3, "-o", "/dev/stdout", cwd=tmp_path)
    assert result.returncode and not result.stdout


def test_a_merge_warns_of_a_data_file_that_it_hardly_uses(tmp_path):
    onnx.save(two_weights(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    onnxtext.load(tmp_path / "m.onnx").patch('extract { outputs: "y" }').save(tmp_path / "y.onnx")
    result = cli("merge", "m.onnx", "m.onnx", "y.onnx", "-o", "out.onnx", cwd=tmp_path)
    assert result.returncode == 0 and "unused-data" in result.stderr
