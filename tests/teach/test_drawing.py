"""Drawings, read back from the SVG that Graphviz makes of them."""

from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import nn

pytest.importorskip("pygraphviz")


def boxes(drawing):
    """The lines of text in each box."""
    groups = ElementTree.fromstring(drawing.svg()).iterfind(".//{*}g[@class='node']")
    return [[text.text for text in group.iterfind(".//{*}text")] for group in groups]


def test_values_and_gradients():
    w, x = tb.Value(0.5), tb.Value(3.0)
    y = w * x * 2
    assert sorted(boxes(tb.draw(y))) == [
        ["multiply", "value 1.5", "grad 2"],
        ["w", "value 0.5", "grad 6"],
        ["x", "value 3", "grad 1"],
        ["y = … × 2", "value 3", "grad 1"],
    ]


def test_after_backward_it_shows_what_is_left():
    w = tb.Tensor([1.0, 2.0], requires_grad=True)
    loss = (w**2).sum()
    loss.backward()
    drawing = tb.draw(loss)
    assert ["w", "(2,)", "grad [2, 4]"] in boxes(drawing) and ["loss = sum", "value 5"] in boxes(drawing)
    assert "retain_graph=True" in drawing.svg()


def test_a_large_graph_folds_by_module():
    model = nn.Sequential(*[nn.MLP([3] * 30) for _ in range(8)])
    loss = model(np.ones((1, 3))).sum()
    titles = [lines[0] for lines in boxes(tb.draw(loss))]
    assert sorted(titles) == [f"{n} (MLP)" for n in range(8)] + ["constant", "loss = sum"]
    assert len(boxes(tb.draw(loss, depth=0))) == 3
    with pytest.raises(ValueError, match="457 operations"):
        tb.draw(loss, depth=2)
    with pytest.raises(ValueError, match="depth"):
        tb.draw(loss, depth=-1)


def test_a_small_graph_with_long_arrows_is_refused_too():
    y = x = tb.Value(0.5)
    for _ in range(300):
        y = y * x
    with pytest.raises(ValueError, match="300 operations"):
        tb.draw(y)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12))
@example('"];<script>&amp;')
@example(r"\N\G\\n\l>")
def test_names_stay_text(name):
    assert [name, "value 1", "grad 2"] in boxes(tb.draw(tb.Value(1, name=name) * 2))


def test_control_characters_are_spelled_out():
    assert boxes(tb.draw(tb.Value(1, name="a\x00\n\ud800")))[0][0] == r"a\x00\n\ud800"


def test_saving(tmp_path):
    drawing = tb.draw(tb.Value(1.0).exp())
    for suffix, start in {"svg": b"<?xml", "dot": b"digraph", "png": b"\x89PNG", "pdf": b"%PDF"}.items():
        drawing.save(tmp_path / f"graph.{suffix}")
        assert (tmp_path / f"graph.{suffix}").read_bytes().startswith(start)
    assert drawing._repr_svg_() == drawing.svg()
    with pytest.raises(ValueError, match=r"\.svg"):
        drawing.save(tmp_path / "graph")
