"""Input past a limit is refused, and large input below it is handled, under caps on both costs."""

import os
import subprocess
import sys

import pytest

from onnxtext.codec.schema import varint

resource = pytest.importorskip("resource")

HEAD = 'ir_version: 8 opset_import { version: 17 } graph { name: "g" '
TENSOR = "type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } }"
INTERFACE = f'input {{ name: "x" {TENSOR} }} output {{ name: "y" {TENSOR} }} '
NEG = 'node { op_type: "Neg" input: "x" output: "y" } '
VALID = HEAD + INTERFACE + NEG
RENAME = ["-e", 'rename { from: "x" to: "z" }', "-o", "out.txtpb"]


def capped(folder, *arguments):
    """The caps lie far above linear cost and far below quadratic cost."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (40, 40))

    command = [sys.executable, "-m", "onnxtext", *arguments]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, preexec_fn=cap
    )
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout + result.stderr


def nested(levels):
    branch = 'node { op_type: "If" attribute { name: "then_branch" type: GRAPH g { '
    return HEAD + branch * levels + "} } } " * levels + "}"


LARGE = {
    "string": lambda: VALID + 'doc_string: "' + "a\\n" * 1_000_000 + '" }',
    "adjacent strings": lambda: VALID + "doc_string: " + '"a" ' * 100_000 + "}",
    "comment": lambda: VALID + "#" + "x" * 3_000_000 + "\n}",
    "comments": lambda: VALID + "# x\n" * 100_000 + "}",
    "spaces": lambda: VALID + " " * 3_000_000 + "}",
    "list": lambda: (
        VALID
        + 'initializer { name: "w" dims: 100000 data_type: 1 float_data: ['
        + "1," * 99_999
        + "1] } }"
    ),
    "inputs of one node": lambda: (
        HEAD + INTERFACE + 'node { op_type: "Sum" output: "y" ' + 'input: "x" ' * 30_000 + "} }"
    ),
    "chain on one line": lambda: (
        HEAD
        + INTERFACE
        + NEG.replace('"y"', '"t0"')
        + "".join(
            f'node{{op_type:"Add" input:["t{n}","x"] output:"t{n + 1}"}}' for n in range(10_000)
        )
        + NEG.replace('"x"', '"t10000"')
        + "}"
    ),
}
WRONG = {
    "nesting": (lambda: nested(20_000), "too-deep"),
    "open braces": (lambda: "graph {" * 100_000, "error["),
    "syntax errors": (lambda: "graph: ?\n" * 100_000, "error[syntax]"),
    "errors on one line": (lambda: "? " * 300_000, "error[syntax]"),
    "unknown fields": (lambda: "".join(f"field{n}: 1\n" for n in range(50_000)), "unknown-field"),
    "digits": (lambda: "ir_version: " + "9" * 1_000_000, "bad-value"),
    "undefined names": (
        lambda: (
            VALID
            + "".join(f'node{{op_type:"Neg" input:"u{n}" output:"v{n}"}}\n' for n in range(10_000))
            + "}"
        ),
        '"u0"',
    ),
    "claimed length": (
        lambda: (
            VALID + 'initializer { name: "w" dims: [1000000, 1000000] data_type: 1 raw_data: "" } }'
        ),
        '"w"',
    ),
}


@pytest.mark.parametrize("case", LARGE)
def test_large_texts(case, tmp_path):
    (tmp_path / "m.txtpb").write_text(LARGE[case]())
    assert capped(tmp_path, "patch", "m.txtpb", *RENAME)[0] == 0
    assert '"x"' not in (tmp_path / "out.txtpb").read_text()


@pytest.mark.parametrize("case", WRONG)
def test_wrong_texts(case, tmp_path):
    text, expected = WRONG[case]
    (tmp_path / "m.txtpb").write_text(text())
    status, output = capped(tmp_path, "check", "m.txtpb")
    assert (status, expected in output) == (1, True)
    assert len(output) < 200_000


def test_a_binary_that_is_nested_too_deeply(tmp_path):
    data = b""
    for tag in [0x32, 0x2A, 0x0A] * 2000 + [0x3A]:
        data = bytes([tag]) + varint(len(data)) + data
    (tmp_path / "m.onnx").write_bytes(b"\x08\x08" + data)
    status, output = capped(tmp_path, "decode", "m.onnx")
    assert (status, "nested more than 100" in output) == (1, True)


def test_a_result_over_2_gib_is_refused_before_writing(tmp_path):
    size = 1 << 31
    with open(tmp_path / "w", "wb") as sparse:
        sparse.truncate(size)
    (tmp_path / "m.txtpb").write_text(
        VALID + f'initializer {{ name: "w" dims: {size} data_type: 2 '
        'external_data { key: "location" value: "w" } data_location: EXTERNAL #@ embed\n} }'
    )
    status, output = capped(tmp_path, "encode", "m.txtpb", "-o", "m.onnx")
    assert (status, "--external-data" in output) == (1, True)
    assert sorted(os.listdir(tmp_path)) == ["m.txtpb", "w"]
