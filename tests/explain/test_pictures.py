import re
from xml.etree import ElementTree

import pytest

import pullback as torch
from pullback import explain, nn
from pullback.explain.picture import has_graphviz

HOSTILE = '</b><img src="x">\\N&"\x1b[2J'


def boxes(picture):
    if has_graphviz():
        assert ElementTree.fromstring(picture.render()).tag.endswith("svg")
    return len(re.findall(r"^  op\d+ \[", picture.dot, re.M))


def test_names_shapes_lines_and_saved_values():
    layer = nn.Linear(3, 2)
    loss = layer(torch.ones(5, 3)).tanh().sum()
    picture = explain.draw(loss)
    assert boxes(picture) == 3
    for words in ("layer.weight", "[5, 2]", "test_pictures.py:", "saves result (40 bytes)", "<b>loss</b>"):
        assert words in picture.dot
    loss.backward()
    assert "freed by line" in explain.draw(loss).dot


def test_what_create_graph_added_stands_out():
    w = torch.ones(2, requires_grad=True)
    (slope,) = torch.autograd.grad(w.sin().sum(), w, create_graph=True)
    second, first = explain.draw(slope), explain.draw(w.sin())
    assert "backward of" in second.dot and "backward of" not in first.dot


def test_a_loop_folds():
    state = rate = torch.ones(2, requires_grad=True)
    for _ in range(200):
        state = state + rate * state.sin()
    picture = explain.draw(state)
    assert boxes(picture) == 3 and "sin \N{MULTIPLICATION SIGN}200" in picture.dot


@pytest.mark.parametrize("max_boxes", [40, 8, 2])
def test_a_transformer_folds_by_module(max_boxes):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 12)
    with explain.watch():
        loss = encoder(torch.ones(3, 2, 8)).sum()
    picture = explain.draw(loss, max_boxes=max_boxes)
    assert boxes(picture) <= max_boxes and "encoder.layers.*" in picture.dot


def test_names_stay_text():
    w = torch.ones(2, requires_grad=True)
    picture = explain.draw(w * 2, model={HOSTILE: w})
    answer = explain.compare_losses({HOSTILE: w.sum()}, {HOSTILE: w})
    for text in (picture.dot, picture._repr_html_(), answer._repr_html_()):
        assert "<img" not in text and "\x1b" not in text
    assert "\x1b" not in repr(answer)
    if has_graphviz():
        assert HOSTILE.replace("\x1b", "\\x1b") in "".join(ElementTree.fromstring(picture.render()).itertext())


def test_without_dot_the_rest_is_still_given(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    w = torch.ones(2, requires_grad=True)
    picture = explain.draw(w * 2)
    picture.save(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")
    with pytest.raises(RuntimeError, match="install graphviz"):
        picture.save(tmp_path / "graph.svg")
    with explain.watch() as report:
        w.sum().backward(retain_graph=True)
    assert all(words in report.as_html() for words in ("install graphviz", "digraph", "never needed"))
