"""The options and the pictures that the examples share."""

import argparse
from pathlib import Path

import torch


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def device(text):
    try:
        return torch.empty(0, device=text).device
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def make_parser(description, steps):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=positive, default=steps, help=f"training steps (default: {steps})")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=device, default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the results (default: out)")
    return parser


def start(parser):
    """Parse the options, make the output folder before any time is spent, and set the seed and the device."""
    args = parser.parse_args()
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot use --out: {error}")
    torch.manual_seed(args.seed)
    if args.device.type != "cpu":
        torch.set_default_device(args.device)
    return args


def new_figure(rows=1, columns=1, size=(7, 4), **options):
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def save(figure, path):
    figure.savefig(path, dpi=110)
    print(f"wrote {path}")


def save_curves(path, ylabel, curves):
    figure, axes = new_figure()
    for name, values in curves.items():
        axes.plot(values, label=name, linewidth=0.8)
    axes.set(xlabel="step", ylabel=ylabel)
    axes.legend()
    save(figure, path)


def save_grid(path, images, columns=8):
    """Grey images with values in [0, 1], side by side."""
    figure, axes = new_figure(size=(6, 6))
    rows = [torch.cat(list(row), dim=1) for row in images.detach().squeeze(1).split(columns)]
    axes.imshow(torch.cat(rows).cpu().numpy(), cmap="gray", vmin=0, vmax=1)
    axes.set_axis_off()
    save(figure, path)
