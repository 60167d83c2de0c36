"""An attention LSTM that reads out the digits in a scene, and whose loss supervises its own input gradient.

Each scene has two real digits in a grid of four cells. Besides naming them in reading order, the model must be right
for the right reason (Ross and others, 2017): the gradient of a word's score should lie on the digit that it names.
"""

import torch
import torch.nn.functional as F
from common import make_parser, new_figure, positive, save, start
from digits import add_data_option, load_digits
from torch import nn
from tqdm import trange

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
START, LENGTH = len(WORDS), 2


def compose(digits, labels, count):
    """Scenes of 28 x 28 pixels, their captions, and for each word a mask of the cell that it names."""
    chosen = torch.randint(len(digits), (count, LENGTH))
    cells = torch.rand(count, 4).argsort(dim=1)[:, :LENGTH].sort(dim=1).values
    masks = F.interpolate(F.one_hot(cells, 4).float().view(count, LENGTH, 2, 2), scale_factor=14)
    scenes = (masks * digits[chosen].squeeze(2).repeat(1, 1, 2, 2)).sum(1, keepdim=True)
    return scenes, labels[chosen], masks


class Captioner(nn.Module):
    def __init__(self, size=64):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 16, 4, 2, 1), nn.Softplus(beta=5), nn.Conv2d(16, size, 7, 7), nn.Tanh(), nn.Flatten(2)
        )
        self.places = nn.Parameter(0.3 * torch.randn(4, size))
        self.embedding = nn.Embedding(len(WORDS) + 1, size)
        self.lstm = nn.LSTMCell(2 * size, size)
        self.key, self.query, self.score = nn.Linear(size, size), nn.Linear(size, size), nn.Linear(size, 1)
        self.output = nn.Linear(size, len(WORDS))

    def forward(self, scenes, captions=None):
        """Log probabilities for each word, given the true words before it, or else the model's own."""
        features = self.encoder(scenes).transpose(1, 2) + self.places
        keys, state = self.key(features), None
        word, context, log_probs = torch.full((len(scenes),), START), features.mean(1), []
        for position in range(LENGTH):
            state = self.lstm(torch.cat([self.embedding(word), context], dim=1), state)
            attention = self.score(torch.tanh(keys + self.query(state[0]).unsqueeze(1))).softmax(dim=1)
            context = (attention * features).sum(1)
            log_probs.append(self.output(context).log_softmax(1))
            word = log_probs[-1].argmax(1) if captions is None else captions[:, position]
        return torch.stack(log_probs, dim=1)


def explain(model, scenes, captions):
    """Each true word's log probability, and how the square of its input gradient is shared among the pixels."""
    scenes = scenes.clone().requires_grad_()
    scores = model(scenes, captions).gather(2, captions.unsqueeze(2)).squeeze(2)
    gradients = [torch.autograd.grad(score.sum(), scenes, create_graph=True)[0] for score in scores.unbind(1)]
    saliency = torch.cat(gradients, dim=1) ** 2
    return scores, saliency / (saliency.sum((2, 3), keepdim=True) + 1e-12)


def evaluate(model, scenes, captions, masks):
    accuracy = (model(scenes).argmax(2) == captions).float().mean().item()
    return accuracy, (explain(model, scenes, captions)[1] * masks).sum((2, 3)).mean().item()


def save_picture(path, model, scenes, captions):
    bare = {"xticks": [], "yticks": []}
    figure, axes = new_figure(1 + LENGTH, len(scenes), size=(10, 4.5), squeeze=False, subplot_kw=bare)
    said, saliency = model(scenes).argmax(2).tolist(), explain(model, scenes, captions)[1].detach().cpu()
    for index, column in enumerate(axes.T):
        column[0].imshow(scenes[index, 0].cpu().numpy(), cmap="gray")
        column[0].set_title(" ".join(WORDS[word] for word in said[index]))
        for position in range(LENGTH):
            column[1 + position].imshow(saliency[index, position].sqrt().numpy(), cmap="inferno")
            axes[1 + position, 0].set_ylabel(f"gradient, word {1 + position}")
    save(figure, path)


def main():
    parser = make_parser(__doc__, steps=1500)
    add_data_option(parser)
    parser.add_argument("--batch-size", type=positive, default=32)
    parser.add_argument("--test-scenes", type=positive, default=256, help="scenes on which the accuracy is measured")
    parser.add_argument("--supervision", type=float, default=1.0, help="weight of the loss on the input gradient")
    args = start(parser)

    digits, labels = load_digits(args.data)
    if labels.min() < 0 or labels.max() >= len(WORDS):
        parser.error(f"labels must be from 0 to 9, but run from {labels.min().item()} to {labels.max().item()}")
    digits, held_out = F.avg_pool2d(digits, 2), len(digits) // 5
    test_scenes, test_captions, test_masks = compose(digits[:held_out], labels[:held_out], args.test_scenes)
    model = Captioner()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    before = evaluate(model, test_scenes, test_captions, test_masks)
    for _ in trange(args.steps, desc="captioner", unit="step"):
        scenes, captions, masks = compose(digits[held_out:], labels[held_out:], args.batch_size)
        scores, saliency = explain(model, scenes, captions)
        astray = (saliency * (1 - masks)).sum((2, 3)).mean()
        optimizer.zero_grad()
        (args.supervision * astray - scores.mean()).backward(inputs=list(model.parameters()))
        optimizer.step()

    after = evaluate(model, test_scenes, test_captions, test_masks)
    print(f"word accuracy: {before[0]:.3f} -> {after[0]:.3f}")
    print(f"share of the gradient on the named digit: {before[1]:.3f} -> {after[1]:.3f}")
    save_picture(args.out / "captioner.png", model, test_scenes[:8], test_captions[:8])


if __name__ == "__main__":
    main()
