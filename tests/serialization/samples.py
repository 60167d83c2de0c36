"""The checkpoint in fixtures/, built with either library, and the script that wrote those files.

python tests/serialization/samples.py torch            # needs real PyTorch; the fixtures come from 2.13
python tests/serialization/samples.py pullback 0.1.0   # adds a file for a release; keep the older ones
"""

import collections
import importlib
import sys
from pathlib import Path
from unittest import mock

FIXTURES = Path(__file__).parent / "fixtures"
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
UNTYPED_DTYPES = ["uint16", "uint32", "uint64"]  # which PyTorch cannot read back from the older layout


def checkpoint(torch, dtypes=DTYPES):
    base = torch.arange(12.0).reshape(3, 4)
    state = collections.OrderedDict(weight=torch.nn.Parameter(base / 4), frozen=torch.nn.Parameter(base + 1, False))
    state._metadata = collections.OrderedDict({"": {"version": 2}})
    labelled = torch.ones(2, requires_grad=True)
    labelled.label = "kept"
    return {
        "state": state,
        "views": [base, base.t(), base[1:, ::2], base[2, 3], base[0].expand(2, 4), base[:0]],
        "dtypes": [torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in dtypes],
        "labelled": labelled,
        "plain": [
            None,
            True,
            2**70,
            -1.5,
            "é",
            b"\xff",
            bytearray(b"a"),
            {1, 2},
            {(1, 2): 3},
            collections.Counter("aa"),
        ],
        "torch": [torch.Size([2, 3]), torch.device("cpu"), torch.float16, torch.strided],
    }


def summary(value):
    """What must survive a file, in terms that compare across libraries."""
    if hasattr(value, "requires_grad"):
        layout = (value.stride(), value.storage_offset()) if value.numel() else None
        facts = str(value.dtype), tuple(value.shape), layout, value.requires_grad, vars(value)
        return type(value).__name__, facts, value.detach().double().tolist()
    if isinstance(value, dict):
        items = [(key, summary(item)) for key, item in value.items()]
        return type(value).__name__, items, getattr(value, "_metadata", None)
    return [summary(item) for item in value] if isinstance(value, list) else repr(value)


def assert_whole(loaded, torch, dtypes=DTYPES):
    assert summary(loaded) == summary(checkpoint(torch, dtypes))
    base, *views, _ = loaded["views"]
    base.fill_(7)
    assert all((view == 7).all() for view in views)


if __name__ == "__main__":
    library = importlib.import_module(sys.argv[1])
    everything = checkpoint(library, DTYPES + UNTYPED_DTYPES)
    if sys.argv[1] == "pullback":
        library.save(everything, FIXTURES / f"pullback-{sys.argv[2]}.pt")
    else:
        library.save(everything, FIXTURES / "torch.pt")
        library.save(checkpoint(library), FIXTURES / "torch-legacy.pt", _use_new_zipfile_serialization=False)
        with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):  # all that a GPU changes
            library.save(checkpoint(library), FIXTURES / "torch-cuda.pt")
        model = library.nn.Sequential(library.nn.Linear(2, 1), library.nn.ReLU())
        model.load_state_dict({"0.weight": library.tensor([[1.0, 2.0]]), "0.bias": library.tensor([-1.0])})
        library.save(model, FIXTURES / "torch-module.pt")
