"""Files of every dtype, slices of them, and a model with tied weights."""

import hashlib
from pathlib import Path

import torch
from common import normal, report, seeded
from safetensors import safe_open
from safetensors.torch import load, load_file, load_model, save, save_file, save_model

names = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
tensors = {name: (normal(3, 4).abs() * 9).float().to(getattr(torch, name)) for name in names}
tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
save_file(tensors, "all.safetensors")
for loaded in (load_file("all.safetensors"), load(save(tensors))):
    assert all(
        torch.equal(loaded[name], value) and loaded[name].dtype == value.dtype for name, value in tensors.items()
    )
with safe_open("all.safetensors", framework="pt") as file:
    part = file.get_slice("float32")[1:, :2]
    edited = file.get_tensor("int8").add_(1)


def tied():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return seeded(model)


save_model(tied(), "tied.safetensors")
restored = tied()
load_model(restored, "tied.safetensors")
digest = hashlib.sha256(Path("all.safetensors").read_bytes()).hexdigest()
report(digest=digest, part=part, edited=edited, logits=restored(torch.arange(5)))
