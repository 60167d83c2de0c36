"""Whisper from the waveform to its gradients, and the two architectures that hold complex numbers: FNet and Llama 4."""

import numpy as np
import torch
import transformers
from architectures import build, small_config
from common import gradients, report, size, start

start()
time = np.arange(16_000) / 16_000
clips = [np.sin(2 * np.pi * pitch * time * (1 + time)).astype(np.float32) for pitch in (220, 900)]
extract = transformers.WhisperFeatureExtractor(chunk_length=size(1, 30))
for _ in range(size(1, 100)):
    features = extract(clips, sampling_rate=16_000, return_tensors="pt").input_features

config = small_config("whisper", max_source_positions=features.shape[-1] // 2, begin_suppress_tokens=None)
whisper = transformers.WhisperForConditionalGeneration(config)
for _ in range(size(1, 30)):
    whisper.zero_grad()
    loss = whisper(features, labels=torch.randint(3, 99, (2, 5))).loss
    loss.backward()
results = {"features": features[..., :100], "whisper": loss, "whisper gradients": gradients(whisper)}

for task, name in ("MaskedLM", "fnet"), ("CausalLM", "llama4_text"):
    model, batch = build(task, small_config(name))
    if name == "fnet":  # which mixes all tokens, and takes no mask
        del batch["attention_mask"]
    (loss := model(**batch).loss).backward()
    results |= {name: loss, f"{name} gradients": gradients(model)}
report(1e-3, **results)
