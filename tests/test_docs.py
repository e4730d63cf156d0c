"""The docs say what the product does."""

import re
import runpy

import pytest
from doc_examples import blocks, run_page
from support import ROOT

from onnxtext.patch.language.program import read_patches
from onnxtext.patch.language.reference import all_steps

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))


def pages_with(language, pages=PAGES):
    found = [page for page in pages if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


# Each recipe has a test of its own, which also judges the numbers.
@pages_with("console", [page for page in PAGES if page.parent.name != "recipes"])
def test_commands_give_the_output_shown(page, tmp_path):
    assert run_page(page, tmp_path)


def test_the_api_example(tmp_path, monkeypatch, capsys):
    page = ROOT / "docs" / "api.md"
    run_page(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(blocks(page, "python")[0], {})
    assert "Softmax" in capsys.readouterr().out
    assert (tmp_path / "out" / "deployed.onnx").exists()


@pages_with("onnxpatch")
def test_patches_are_well_formed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for patch in blocks(page, "onnxpatch"):
        for included in re.findall(r'include { patch: "(.*?)"', patch):
            (tmp_path / included).write_text("prune { }")
        assert read_patches([patch], {})


@pytest.mark.parametrize("name", all_steps())
def test_a_step_has_a_description_and_an_example_of_itself(name):
    step = all_steps()[name]
    assert step.__doc__
    assert step in map(type, read_patches([step.example], {}))


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == GENERATOR["PAGES"][name](), "run make docs"


def test_codes_are_unique():
    names = [code.name for codes in GENERATOR["codes_by_layer"]().values() for code in codes]
    assert sorted(names) == sorted(set(names))


def test_links_lead_somewhere_and_every_page_is_linked():
    linked = {ROOT / "README.md"}
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            linked.add((page.parent / target).resolve())
    assert linked >= set(PAGES)
