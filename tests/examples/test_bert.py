import json

import numpy as np
import pytest
from safetensors.numpy import save_file

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "down", "."]
SIZE = 16


@pytest.fixture
def folder(tmp_path):
    """A BERT of one layer with random weights, in the files and under the names that the real one has."""
    rng, layer = np.random.default_rng(0), "bert.encoder.layer.0"
    rows = {"word": len(VOCABULARY), "position": 12, "token_type": 2}
    arrays = {f"bert.embeddings.{name}_embeddings.weight": rng.normal(0, 0.1, (n, SIZE)) for name, n in rows.items()}
    parts = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    parts += ["intermediate.dense", "output.dense"]
    for name in [*[f"{layer}.{part}" for part in parts], "cls.predictions.transform.dense"]:
        arrays |= {f"{name}.weight": rng.normal(0, 0.1, (SIZE, SIZE)), f"{name}.bias": np.zeros(SIZE)}
    for name in ["bert.embeddings", f"{layer}.attention.output", f"{layer}.output", "cls.predictions.transform"]:
        arrays |= {f"{name}.LayerNorm.gamma": np.ones(SIZE), f"{name}.LayerNorm.beta": np.zeros(SIZE)}
    arrays["cls.predictions.bias"] = 3.0 * (np.array(VOCABULARY) == "down")
    save_file({name: array.astype(np.float32) for name, array in arrays.items()}, tmp_path / "model.safetensors")
    config = {
        "vocab_size": len(VOCABULARY),
        "hidden_size": SIZE,
        "intermediate_size": SIZE,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 12,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return tmp_path


def test_fine_tuning_teaches_the_masked_word(run, folder):
    (folder / "text.txt").write_text("The cat sat down.")
    result = run(
        "bert", "The [MASK] sat down.", "--model", folder, "--text", folder / "text.txt", "--steps", 150, "--lr", 0.01
    )
    guesses = [line.split()[2] for line in result.output.splitlines() if line.startswith("[MASK]")]
    assert guesses == ["down", "cat"]
    before, after = result.figures("loss on the text")
    assert after < 0.1 * before
    assert result.figures("norm of the embedding gradient")[0] > 0
    assert result.figures("largest change with create_graph") == [0]


def test_a_sentence_needs_a_mask(run, folder):
    assert "needs a [MASK]" in run("bert", "The cat.", "--model", folder).error


def test_a_truncated_model_is_refused(run, folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    assert "cannot load" in run("bert", "--model", folder).error
