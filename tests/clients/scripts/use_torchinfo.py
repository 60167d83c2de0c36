"""The table of layers, shapes, parameters and sizes."""

import torch
from common import report
from torch import nn
from torchinfo import summary


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm, self.head = nn.Embedding(20, 8), nn.LSTM(8, 6, 2), nn.LazyLinear(3)

    def forward(self, tokens):
        return self.head(self.lstm(self.words(tokens))[0])


torch.set_default_dtype(torch.float32)
images = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 30 * 30, 10))
images[0].requires_grad_(False)
columns = ["input_size", "output_size", "num_params", "kernel_size", "mult_adds", "trainable"]
report(
    images=str(summary(images, (16, 3, 32, 32), col_names=columns, verbose=0)),
    tagger=str(summary(Tagger(), input_data=torch.zeros(5, 2, dtype=torch.long), verbose=0)),
    transformer=str(summary(nn.TransformerEncoderLayer(8, 2, 16), (5, 2, 8), verbose=0)),
)
