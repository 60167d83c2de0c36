"""BERT (Devlin and others, 2019) with its masked-word head, and the reading of a Hugging Face model folder."""

import json
import re
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import nn

FILES = ["config.json", "model.safetensors", "vocab.txt"]

# Where the file keeps each of our modules. Older files call a norm's weight and bias gamma and beta.
STORED_AS = {
    r"(word|position|token_type)s\.": r"bert.embeddings.\1_embeddings.",
    r"norm\.": "bert.embeddings.LayerNorm.",
    r"layers\.(\d+)\.(query|key|value)\.": r"bert.encoder.layer.\1.attention.self.\2.",
    r"layers\.(\d+)\.merge\.": r"bert.encoder.layer.\1.attention.output.dense.",
    r"layers\.(\d+)\.attention_norm\.": r"bert.encoder.layer.\1.attention.output.LayerNorm.",
    r"layers\.(\d+)\.widen\.": r"bert.encoder.layer.\1.intermediate.dense.",
    r"layers\.(\d+)\.narrow\.": r"bert.encoder.layer.\1.output.dense.",
    r"layers\.(\d+)\.output_norm\.": r"bert.encoder.layer.\1.output.LayerNorm.",
    r"head\.": "cls.predictions.transform.dense.",
    r"head_norm\.": "cls.predictions.transform.LayerNorm.",
    r"bias": "cls.predictions.bias",
}


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        size, inner = config["hidden_size"], config["intermediate_size"]
        self.heads, self.attention_dropout = config["num_attention_heads"], config["attention_probs_dropout_prob"]
        self.query, self.key, self.value, self.merge = (nn.Linear(size, size) for _ in range(4))
        self.widen, self.narrow = nn.Linear(size, inner), nn.Linear(inner, size)
        self.attention_norm, self.output_norm = (nn.LayerNorm(size, config["layer_norm_eps"]) for _ in range(2))
        self.dropout = nn.Dropout(config["hidden_dropout_prob"])

    def forward(self, x):
        parts = [each(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in (self.query, self.key, self.value)]
        attended = F.scaled_dot_product_attention(*parts, dropout_p=self.attention_dropout if self.training else 0.0)
        x = self.attention_norm(x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2))))
        return self.output_norm(x + self.dropout(self.narrow(F.gelu(self.widen(x)))))


class Bert(nn.Module):
    def __init__(self, config):
        super().__init__()
        size = config["hidden_size"]
        self.words = nn.Embedding(config["vocab_size"], size)
        self.positions = nn.Embedding(config["max_position_embeddings"], size)
        self.token_types = nn.Embedding(config["type_vocab_size"], size)
        self.norm, self.head_norm = (nn.LayerNorm(size, config["layer_norm_eps"]) for _ in range(2))
        self.dropout = nn.Dropout(config["hidden_dropout_prob"])
        self.layers = nn.Sequential(*[Layer(config) for _ in range(config["num_hidden_layers"])])
        self.head = nn.Linear(size, size)
        self.bias = nn.Parameter(torch.zeros(config["vocab_size"]))

    def forward(self, tokens, asked):
        """Logits over the vocabulary at the positions where `asked` is true. Each row is one unpadded segment."""
        x = self.words(tokens) + self.positions.weight[: tokens.shape[1]] + self.token_types.weight[0]
        x = self.layers(self.dropout(self.norm(x)))
        return F.linear(self.head_norm(F.gelu(self.head(x[asked]))), self.words.weight, self.bias)


def find_folder(name):
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=[*FILES, "tokenizer_config.json"]))


def load_tokenizer(folder):
    words, options = (folder / "vocab.txt").read_text(encoding="utf-8"), folder / "tokenizer_config.json"
    lowercase = json.loads(options.read_text()).get("do_lower_case", True) if options.is_file() else True
    vocabulary = {word: index for index, word in enumerate(words.rstrip("\n").split("\n"))}
    if missing := {"[UNK]", "[CLS]", "[SEP]", "[MASK]"} - vocabulary.keys():
        raise ValueError(f"vocab.txt lacks {sorted(missing)}")
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(["[CLS]", "[SEP]", "[MASK]"])
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed since tokenizers 1.0


def load(name):
    """The model and its tokenizer, from a folder or from the Hugging Face hub."""
    try:
        folder = find_folder(name)
        if missing := [file for file in FILES if not (folder / file).is_file()]:
            raise ValueError(f"it has no {' or '.join(missing)}")
        config = json.loads((folder / "config.json").read_text())
        if (config.get("model_type", "bert"), config["hidden_act"]) != ("bert", "gelu"):
            raise ValueError("it is not a BERT with GELU activations")
        model = Bert({"layer_norm_eps": 1e-12} | config)
        stored = {
            key.replace(".gamma", ".weight").replace(".beta", ".bias"): array
            for key, array in load_file(folder / "model.safetensors").items()
        }
        model.load_state_dict({key: torch.from_numpy(stored[stored_name(key)]) for key in model.state_dict()})
        tokenizer = load_tokenizer(folder)
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise SystemExit(f"error: cannot load {name}: {type(error).__name__}: {error}") from None
    return model.eval(), tokenizer


def stored_name(key):
    return next(re.sub(ours, theirs, key, count=1) for ours, theirs in STORED_AS.items() if re.match(ours, key))
