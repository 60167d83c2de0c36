"""Second-order meta-learning (MAML; Finn and others, 2017) on handwritten digits.

A task gives one image each of a few digits, under labels dealt at random. The network learns weights from which a
gradient step on those images classifies others, by differentiating through that step. Tests use unseen images.
"""

import torch
import torch.nn.functional as F
from common import make_parser, positive, save_curves, start
from digits import add_data_option, load_digits
from torch import nn
from torch.func import functional_call
from tqdm import trange

WAYS, QUERIES, INNER_RATE = 3, 5, 0.4


def by_class(images, labels):
    classes = [images[labels == label] for label in labels.unique()]
    if len(classes) < WAYS:
        raise SystemExit(f"error: the data need at least {WAYS} classes, but have {len(classes)}")
    return classes


def draw_task(classes):
    chosen = [classes[index] for index in torch.randperm(len(classes), device="cpu")[:WAYS]]
    images = torch.stack([each[torch.randperm(len(each))[: 1 + QUERIES]] for each in chosen], dim=1)
    return images[0], images[1:].flatten(0, 1)


def adapt_and_test(model, task, create_graph):
    """The loss and the accuracy on the queries, after a gradient step on the support set."""
    (support, queries), weights, labels = task, dict(model.named_parameters()), torch.arange(WAYS)
    loss = F.cross_entropy(model(support), labels)
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=create_graph)
    adapted = {name: weight - INNER_RATE * gradient for (name, weight), gradient in zip(weights.items(), gradients)}
    logits, answers = functional_call(model, adapted, queries), labels.repeat(len(queries) // WAYS)
    return F.cross_entropy(logits, answers), (logits.argmax(1) == answers).float().mean().item()


def accuracy(model, tasks):
    return sum(adapt_and_test(model, task, create_graph=False)[1] for task in tasks) / len(tasks)


def main():
    parser = make_parser(__doc__, steps=1000)
    add_data_option(parser)
    parser.add_argument("--tasks", type=positive, default=8, help="tasks in each step")
    parser.add_argument("--test-tasks", type=positive, default=200, help="tasks on which the accuracy is measured")
    parser.add_argument("--first-order", action="store_true", help="treat the inner gradient as a constant")
    args = start(parser)

    images, labels = load_digits(args.data)
    images, held_out = F.avg_pool2d(images, 2).flatten(1), len(images) // 5
    training, testing = by_class(images[held_out:], labels[held_out:]), by_class(images[:held_out], labels[:held_out])
    test_tasks = [draw_task(testing) for _ in range(args.test_tasks)]
    model = nn.Sequential(nn.Linear(14 * 14, 128), nn.ReLU(), nn.Linear(128, 64), nn.Tanh(), nn.Linear(64, WAYS))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    before, losses = accuracy(model, test_tasks), []
    for _ in trange(args.steps, desc="MAML", unit="step"):
        results = [adapt_and_test(model, draw_task(training), not args.first_order) for _ in range(args.tasks)]
        loss = torch.stack([task_loss for task_loss, _ in results]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    print(f"{WAYS}-way one-shot accuracy: {before:.3f} -> {accuracy(model, test_tasks):.3f}")
    save_curves(args.out / "maml_losses.png", "loss", {"after adaptation": losses})


if __name__ == "__main__":
    main()
