"""The step-through page in a real browser. It opens only local files, and skips without Chromium."""

import shutil

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, reference
from tinygrad_bp.nn import functional as F


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield (launched := playwright.chromium.launch(executable_path=path, args=quiet))
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a document. Afterwards the console must be clean, and nothing else must have been asked for."""
    page, complaints, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    file = tmp_path / "backprop.html"

    def opened(document):
        file.write_text(document, "utf-8") if isinstance(document, str) else document.save(file)
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert complaints == [] and requests == [file.as_uri()]


def press(page, key, times=1):
    for _ in range(times):
        page.keyboard.press(key)


def numbers(page):
    return page.locator("#panel .number").all_inner_texts()


def lit(page):
    return page.locator(".box.active text").all_text_contents()


def visit_every_step(page):
    return page.evaluate("steps.map((_, index) => (go(index), document.querySelector('h1').textContent))")


def test_one_neuron_forward_then_backward(show):
    w, x, b = tb.Value(0.5), tb.Value(2), tb.Value(-0.4)
    page = show(tb.explain((w * x + b).tanh()))
    assert numbers(page) == ["0.5", "2", "-0.4"] and page.locator("#back").is_disabled()
    page.click("#next")
    assert lit(page) == ["u = w * x", "1"] and page.locator(".box.waiting").count() == 2
    press(page, "ArrowRight", 2)
    assert lit(page) == ["y = tanh(z)", "0.537"] and numbers(page) == ["0.6", "0.537"]
    press(page, "ArrowRight", 2)
    assert numbers(page) == ["1", "0.7116", "0.7116"] and "∂y/∂z = 1 - y**2" in page.inner_text("#panel")
    press(page, "ArrowRight", 2)
    assert numbers(page) == ["0.7116", "2", "1.423", "0.7116", "0.5", "0.3558"]
    assert page.locator(".lit").count() == 2 and page.inner_text("#counter") == "Backward 4 of 4"
    press(page, "End")
    assert numbers(page) == ["1.423", "0.3558", "0.7116"] and page.locator("#next").is_disabled()
    page.click("#back")
    press(page, "ArrowLeft", 2)
    assert lit(page) == ["y = tanh(z)", "0.537", "grad 1"]
    assert page.locator(".box.leaf text.gradient").count() == 0  # stepping back takes gradients away again


def test_gradients_add_where_paths_meet(show):
    x = tb.Value(3.0)
    page = show(tb.explain(x * x + x))
    press(page, "ArrowRight", 4)
    assert page.locator(".box.leaf text").all_text_contents() == ["x", "3", "grad 1"]
    press(page, "ArrowRight")
    meetings = page.locator(".card", has_text="Paths meet at x").locator(".number")
    assert meetings.all_inner_texts() == ["1", "3", "4", "4", "3", "7"]
    assert page.locator(".box.leaf text").all_text_contents() == ["x", "3", "grad 7"]


def test_a_net_shows_the_hand_derived_deltas_in_light_and_dark(show):
    model = nn.MLP([2, 2, 1], "sigmoid", "sigmoid")
    x, t = np.array([[0, 1], [1, 1.0]]), np.array([[1], [0.0]])
    page = show(tb.explain(0.5 * F.mse_loss(model(x), t, reduction="sum")))
    press(page, "End")
    page.locator(".box", has_text="h = sigmoid").click()
    parameters = [p.data for p in model.parameters()]
    delta = reference.backprop(parameters[::2], parameters[1::2], x, t, "sigmoid").deltas[0]
    cells = page.locator("figure", has_text="delta1 = ∂L/∂z1").locator(".heat span").all_inner_texts()
    np.testing.assert_allclose(list(map(float, cells)), delta.ravel(), rtol=1e-3)
    background = lambda: page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert background() == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    assert background() == "rgb(20, 23, 28)"
    page.click("#theme")
    assert background() == "rgb(255, 255, 255)"
    page.click("#equations")
    assert "delta1 = (delta2 @ W2) * h * (1 - h)" in page.inner_text("#derivation")


def test_modules_fold_and_unfold(show):
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    x = np.random.default_rng(0).normal(size=(1, 5, 8))
    page = show(tb.explain(F.mse_loss(block(x), x[:, ::-1])))
    folded = visit_every_step(page)
    assert "Backward through self_attn (MultiheadAttention)" in folded
    page.locator(".box.module", has_text="self_attn").click()
    assert page.inner_text("#counter").startswith("Backward")
    assert any("softmax" in title for title in visit_every_step(page))
    overlaps = """graph.boxes.some((a, i) => graph.boxes.slice(0, i).some((b) =>
        2 * Math.abs(a.x - b.x) < a.width + b.width && 2 * Math.abs(a.y - b.y) < a.height + b.height))"""
    assert not page.evaluate(overlaps)
    page.locator("#modules button", has_text="self_attn (").click()
    assert visit_every_step(page) == folded
    page.locator("#modules button", has_text="TransformerEncoderLayer").click()
    assert len(visit_every_step(page)) == 7


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("freed", [False, True])
def test_odd_graphs_and_names_stay_text(show, freed):
    name = "</script><img src=x onerror=alert(1)>@SCRIPT@<!--"
    w = tb.Tensor([[-1.0, 0.0, 1e300]], requires_grad=True, name=name)
    out = np.log(w) * w + w[:0].sum()
    if freed:
        out.backward(np.ones((1, 3)))
    page = show(tb.explain(out))
    assert name in page.inner_text("#panel") and page.locator("img").count() == 0
    assert ("retain_graph=True" in page.inner_text("#panel")) == freed
    assert len(visit_every_step(page)) == 13


def test_notebooks_get_the_same_view(show):
    page = show(tb.explain(tb.Value(3.0, name='"x"') ** 2)._repr_html_())
    frame = page.frame_locator("iframe")
    for _ in range(3):
        frame.locator("#next").click()
    assert frame.locator("#panel .number").all_inner_texts() == ["1", "6", "6"]
