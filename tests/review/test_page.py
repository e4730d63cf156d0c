"""The HTML page, driven in Chromium."""

import onnx
import pytest
from browser import CHROMIUM, chromium
from diff_support import HOSTILE_NAMES, copied, exported_chain, model_of
from layered_models import layered, quantised, retrained
from onnx import helper, numpy_helper
from support import noise

from onnxtext.cli import run
from onnxtext.diagnostics import printable
from onnxtext.review.diffing import page as page_module

pytest.importorskip("pygraphviz")


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        pytest.skip("chromium does not start under ulimit -v")
    with chromium() as launched:
        yield launched


def write_page(folder, old, new, *options):
    paths = [str(folder / name) for name in ("old.onnx", "new.onnx")]
    for model, path in zip((old, new), paths, strict=True):
        onnx.save(model, path)
    assert run(["diff", *paths, "--format", "html", "-o", str(folder / "page.html"), *options]) == 1
    return folder / "page.html"


@pytest.fixture
def opened(browser, tmp_path):
    """Opens the page of two models. It must ask for nothing else, and raise no error."""
    page, events, expected = browser.new_page(color_scheme="light"), [], []
    page.on("request", lambda request: events.append(request.url))
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda event: events.append(event))

    def show(old, new, *options):
        expected.append(write_page(tmp_path, old, new, *options).as_uri())
        page.goto(expected[-1])
        return page

    yield show
    page.close()
    assert events == expected


def test_a_small_edit_stands_beside_its_neighbours(opened):
    new = layered(3)
    next(node for node in new.graph.node if node.name == "/layer.1.active").attribute[0].f = 0.25
    page = opened(layered(3), new, "--verify")
    assert 'first difference: LeakyRelu node "/layer.1.active"' in page.inner_text(".summary")
    labels = [text.strip() for text in page.locator("article figure text").all_text_contents()]
    assert {"Reshape", "~ LeakyRelu", "Sub", "FLOAT[6, 6]"} <= set(labels)
    text, picture = (page.locator(f"article {part}").bounding_box() for part in ("pre", "figure"))
    assert picture["x"] >= text["x"] + text["width"]
    heights = page.eval_on_selector_all(
        ".errors circle", "all => all.map(it => it.cy.baseVal.value)"
    )
    assert heights[0] > heights[-1]


@pytest.mark.parametrize("rewrite", [retrained, quantised])
def test_weight_changes_are_charted_by_layer(opened, rewrite):
    page = opened(layered(3), rewrite(layered(3)))
    assert sorted(page.locator(".chart th").all_inner_texts()) == ["layer.0", "layer.1", "layer.2"]


def test_many_changes_can_be_searched_by_keyboard(opened):
    old = exported_chain(["Elu"] * 2000)
    new = copied(old)
    for at, node in enumerate(new.graph.node):
        node.attribute.append(helper.make_attribute("alpha", at + 2.5))
    page = opened(old, new)
    assert page.inner_text("#count") == "2000 of 2000 entries"
    assert "Left out: the pictures of the last 1,700 changes" in page.inner_text("main")
    page.keyboard.type("/elu_199")
    assert page.locator("article:visible").count() == 11
    for key, name in (
        ("Enter", "Elu_199"),
        ("j", "Elu_1990"),
        ("j", "Elu_1991"),
        ("k", "Elu_1990"),
    ):
        page.keyboard.press(key)
        assert f'"{name}"' in page.inner_text(":focus pre")
    page.keyboard.press("Escape")
    assert page.inner_text("#count") == "2000 of 2000 entries"


def test_light_and_dark(opened):
    page = opened(layered(1), layered(1, fused=True))

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.press("#theme", "Enter")
    assert background() == light


def test_names_with_html_stay_text(opened):
    names = [*HOSTILE_NAMES, "</script><b>", "</text></svg><img src=y>", "--><b>", r"\N\G\l"]

    def model(seed):
        nodes = [helper.make_node(name, ["x", name], [f"{name}!"], name, n=seed) for name in names]
        weights = [numpy_helper.from_array(noise(9, seed=seed), name) for name in names]
        result = model_of(nodes, initializers=weights)
        result.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<b>"
        return result

    page = opened(model(0), model(1))
    assert page.locator("main :is(img, b, a, script, style, image)").count() == 0
    assert page.locator(".chart th").all_text_contents() == [*map(printable, names)]
    assert {*map(printable, names)} <= set(page.locator("figure text").all_text_contents())


def test_without_the_layout_library_the_page_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page_module, "can_draw", lambda: False)
    text = write_page(tmp_path, layered(1), layered(1, fused=True)).read_text("utf-8")
    assert "LayerNormalization" in text
    assert "onnxtext[html]" in text
    assert "onnxtext[html]" in capsys.readouterr().err
