"""What users have stored keeps opening, and what their programs call keeps existing."""

import hashlib
import inspect
import re

import numpy as np
import pytest
from support import FIXTURES, ROOT, noise, run

import onnxtext
from onnxtext import cli, reading
from onnxtext.cli import protoc
from onnxtext.patch.language.program import Include, Param
from onnxtext.patch.language.reference import all_steps

STORED = FIXTURES / "format-1"
STORED_2 = FIXTURES / "format-2"


def digest(document):
    return hashlib.sha256(document.to_bytes()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("name", "of_the_binary"),
    [
        ("stored", "d982749cfa0729ea"),
        ("layout", "858e4218a5a539da"),
        ("proto3", "c8645e093bd73623"),
    ],
)
def test_a_stored_text_gives_the_binary_that_it_was_decoded_from(name, of_the_binary):
    assert digest(onnxtext.load(STORED / f"{name}.txtpb")) == of_the_binary


def test_a_stored_recording_gives_the_model_that_it_was_recorded_to():
    document = onnxtext.load(STORED / "stored.txtpb").patch(STORED / "recorded.onnxpatch")
    assert digest(document) == "a875677a7f2ccf6b"


def test_a_stored_recording_may_pass_through_a_model_that_can_not_run():
    document = onnxtext.load(STORED / "two_inputs.txtpb").patch(STORED / "two_inputs.onnxpatch")
    assert digest(document) == "2878d23fa26b67bc"


def test_a_stored_patch_keeps_its_meaning():
    source, images = FIXTURES / "classifier.onnx", noise(3, 3, 8, 8)
    result = onnxtext.load(source).patch(STORED / "deploy.onnxpatch").to_bytes()
    scores = np.exp([run(source, **{"input.1": image[None]})[0][0] for image in images])
    np.testing.assert_allclose(run(result, image=images)[0], scores / scores.sum(1)[:, None], 1e-4)


def test_a_text_and_a_recording_of_version_2_give_their_binaries():
    document = onnxtext.load(STORED_2 / "model.txtpb")
    assert digest(document) == "000d958f71ad7b55"
    assert digest(document.patch(STORED_2 / "recorded.onnxpatch")) == "9a15c4806c6fd793"


def test_a_patch_of_version_2_keeps_its_meaning():
    document = onnxtext.load(STORED_2 / "model.txtpb").patch(STORED_2 / "steps.onnxpatch")
    image = noise(1, 1, 6, 8)
    scores, flat = run(document.to_bytes(), image=image)
    np.testing.assert_allclose(flat, 6 * image.reshape(1, 48), 1e-6)
    np.testing.assert_allclose(scores, 2 * (flat + 2), atol=1e-5)
    assert document.to_proto().metadata_props[0].value == "cat,dog"


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(plain))


def python_surface():
    for name in onnxtext.__all__:
        member = getattr(onnxtext, name)
        yield name if inspect.isclass(member) else name + signature(member)
    model = FIXTURES / "classifier.onnx"
    yield from (f"Value.{name}" for name in reading.Value.__annotations__ if name[0] != "_")
    views = reading.Graph, reading.Node, reading.Value
    for owner in (onnxtext.Document, type(onnxtext.diff(model, model)), *views):
        for name, member in vars(owner).items():
            if not name.startswith("_"):
                yield f"{owner.__name__}.{name}{signature(member) if callable(member) else ''}"
    result = type(onnxtext.verify(model, model))
    yield from (f"Report.{name}" for name in ("to_dict", "verdict") if hasattr(result, name))
    yield from (f"Diagnostic.{name}" for name in onnxtext.Diagnostic.__annotations__)


def command_surface(command, path):
    yield path
    for parameter in command.params:
        choices = getattr(parameter.type, "choices", [""])
        yield from (
            f"{path} {flag} {choice}".strip() for flag in parameter.opts for choice in choices
        )
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from command_surface(command.get_command(None, name), f"{path} {name}")


SHARED_BLOCKS = ("selector", "name or pattern")


def step_surface(block, path):
    yield path
    for name, option in block.options.items():
        if isinstance(option.kind.contents, type) and option.kind.name not in SHARED_BLOCKS:
            yield from step_surface(option.kind.contents, f"{path}.{name}")
        else:
            yield f"{path}.{name}"


def surface():
    yield from python_surface()
    yield from command_surface(cli.program, "onnxtext")
    yield from command_surface(protoc.command, "as protoc:")
    for name, step in {**all_steps(), "include": Include, "param": Param}.items():
        yield from step_surface(step, f"step {name}")


def test_the_public_surface_is_the_pinned_one():
    """Lines may be added to the file. Changing or removing one breaks users."""
    pinned = (ROOT / "tests" / "public_surface.txt").read_text().splitlines()
    assert sorted(surface()) == pinned


def test_the_oldest_versions_that_are_tested_are_the_ones_admitted():
    required = re.search(r"(?ms)^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text())
    floors = re.findall(r"(\w+)>=([\d.]+)", required[1])
    tested = re.findall(r"(\w+)==([\d.]+)", (ROOT / "tests" / "oldest_versions.txt").read_text())
    assert floors and set(floors) <= set(tested)
