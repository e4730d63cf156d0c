"""Two models that compute differently never give the same report against one base.

ONNXTEXT_SEQUENCES sets how many seeds are tried.
"""

import json
import os
import random
from itertools import combinations

import onnx
import pytest
from diff_support import exported_chain, scrambled
from layered_models import REWRITES, layered, with_fault
from merge_judge import agree, applied, base_model, numbers

import onnxtext
from onnxtext.cli import run
from onnxtext.review.diffing import page
from onnxtext.review.diffing.report import findings_of

SEEDS = range(int(os.environ.get("ONNXTEXT_SEQUENCES", "8")))
STEPS = [
    "fold { }",
    "inline { }",
    "set_opset { to: 18 }",
    "set_precision { from: FLOAT to: DOUBLE }",
]


def rewritten(rng):
    """A base, and what a tool may have made of it."""
    if rng.random() < 0.3:
        base = base_model(rng)
        data = applied(base, rng.choice(STEPS))
        return base, onnxtext.load(data).to_proto() if data else base
    model = layered(7, fused=rng.random() < 0.6)
    for rewrite in rng.sample(REWRITES, rng.randint(0, 3)):
        model = rewrite(model)
    return layered(7), model


def reports(base, model):
    diff = onnxtext.diff(base, model)
    html = page.to_html([findings_of(diff)])
    return str(diff), diff.to_markdown(), json.dumps(diff.to_dict()), html


@pytest.mark.parametrize("seed", SEEDS)
def test_models_that_compute_differently_read_differently(seed, monkeypatch):
    # The page must tell them apart without its pictures too.
    monkeypatch.setattr(page, "can_draw", lambda: False)
    rng = random.Random(seed)
    base, model = rewritten(rng)
    while numbers(model.SerializeToString()) is None:
        base, model = rewritten(rng)
    seen, compared = {}, 0
    for variant in [model, *(with_fault(model, rng) for _ in range(30))]:
        if (found := numbers(variant.SerializeToString())) is None:
            continue
        compared += 1
        for report in reports(base, variant):
            assert agree(seen.setdefault(report, found), found, 1e-6), report
    assert compared > 1


def test_it_matters_which_overload_is_called(tmp_path, capsys):
    def calling(*overloads):
        model = exported_chain(["Relu", *["F"] * len(overloads), "Neg"])
        for node, overload in zip(model.graph.node[1:], overloads, strict=False):
            node.domain, node.overload = "local", overload
        return model

    assert {*reports(calling(), calling("a"))}.isdisjoint(reports(calling(), calling("b")))
    onnx.save(calling(*"aaaaaaab"), path := tmp_path / "m.onnx")
    assert run(["show", str(path), "--format", "listing"]) == 0
    assert "local.F:b(" in capsys.readouterr().out


def test_it_matters_which_layers_have_a_fault(monkeypatch):
    monkeypatch.setattr(page, "can_draw", lambda: False)
    seen = set()
    choices = [(), *combinations(range(10), 1), *((0, 2, 4, 6, last) for last in (7, 8, 9))]
    for layers in choices:
        model = scrambled(layered(10, fused=True))
        norms = [node for node in model.graph.node if node.op_type == "LayerNormalization"]
        for node in map(norms.__getitem__, layers):
            node.input[1], node.input[2] = node.input[2], node.input[1]
        seen.update(reports(layered(10), model))
    assert len(seen) == 4 * len(choices)
