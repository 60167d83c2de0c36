"""Train a DCGAN (Radford and others, 2016) on handwritten digits.

    pullback run examples/dcgan.py

One label tensor is refilled for the real and the fake batch. With `--backward summed` it is overwritten before the
first loss is differentiated: PyTorch refuses that, and pullback differentiates the forward pass that ran.
"""

import torch
from common import make_parser, positive, save_curves, save_grid, start
from digits import add_data_option, energy_distance, load_digits
from torch import nn
from torch.optim.swa_utils import AveragedModel
from tqdm import trange

LATENT = 64


def make_generator(width):
    def block(*arguments):
        return nn.ConvTranspose2d(*arguments, bias=False), nn.BatchNorm2d(arguments[1]), nn.ReLU(inplace=True)

    return nn.Sequential(
        *block(LATENT, 4 * width, 4, 1, 0),  # 4 x 4
        *block(4 * width, 2 * width, 3, 2, 1),  # 7 x 7
        *block(2 * width, width, 4, 2, 1),  # 14 x 14
        nn.ConvTranspose2d(width, 1, 4, 2, 1),  # 28 x 28
        nn.Tanh(),
    )


def make_discriminator(width):
    def block(*arguments):
        return nn.Conv2d(*arguments, bias=False), nn.BatchNorm2d(arguments[1]), nn.LeakyReLU(0.2, inplace=True)

    return nn.Sequential(
        nn.Conv2d(1, width, 4, 2, 1),
        nn.LeakyReLU(0.2, inplace=True),
        *block(width, 2 * width, 4, 2, 1),
        *block(2 * width, 4 * width, 3, 2, 1),
        nn.Conv2d(4 * width, 1, 4),
        nn.Flatten(0),
        nn.Sigmoid(),
    )


def initialize(module):
    if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d)):
        nn.init.normal_(module.weight, 0.0, 0.02)


def recent_average(average, latest, count):
    """Over about the last twentieth of training. Averaged weights draw cleaner strokes than those of any one step."""
    return average.lerp(latest, 20 / (20 + count.item()))


def main():
    parser = make_parser(__doc__, steps=3000)
    add_data_option(parser)
    parser.add_argument(
        "--backward",
        choices=["separate", "summed"],
        default="separate",
        help="a backward() for each of the discriminator's two losses, or one on their sum",
    )
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument("--width", type=positive, default=28, help="channels in the outermost layers")
    parser.add_argument("--lr", type=float, default=1e-3)
    args = start(parser)

    images, _ = load_digits(args.data)
    generator = make_generator(args.width).apply(initialize)
    discriminator = make_discriminator(args.width).apply(initialize)
    averaged = AveragedModel(generator, avg_fn=recent_average)
    optimizer_g = torch.optim.Adam(generator.parameters(), lr=args.lr, betas=(0.5, 0.999))
    optimizer_d = torch.optim.Adam(discriminator.parameters(), lr=args.lr, betas=(0.5, 0.999))
    criterion = nn.BCELoss()
    label = torch.empty(args.batch_size)
    fixed_noise = torch.randn(64, LATENT, 1, 1)

    @torch.no_grad()
    def samples():
        return (averaged(fixed_noise) + 1) / 2

    before = energy_distance(samples(), images)
    losses = {"discriminator": [], "generator": []}
    for _ in (progress := trange(args.steps, desc="DCGAN", unit="step")):
        real = 2 * images[torch.randint(len(images), (args.batch_size,))] - 1
        fake = generator(torch.randn(args.batch_size, LATENT, 1, 1))

        optimizer_d.zero_grad()
        loss_real = criterion(discriminator(real), label.fill_(1))
        if args.backward == "separate":
            loss_real.backward()
        loss_fake = criterion(discriminator(fake.detach()), label.fill_(0))
        loss_d = loss_real + loss_fake
        (loss_fake if args.backward == "separate" else loss_d).backward()
        optimizer_d.step()

        optimizer_g.zero_grad()
        loss_g = criterion(discriminator(fake), label.fill_(1))
        loss_g.backward(inputs=list(generator.parameters()))
        optimizer_g.step()
        averaged.update_parameters(generator)

        losses["discriminator"].append(loss_d.item())
        losses["generator"].append(loss_g.item())
        progress.set_postfix({name: f"{values[-1]:.2f}" for name, values in losses.items()}, refresh=False)

    print(f"energy distance to real digits: {before:.4f} -> {energy_distance(samples(), images):.4f}")
    save_grid(args.out / "dcgan_samples.png", samples())
    save_curves(args.out / "dcgan_losses.png", "loss", losses)


if __name__ == "__main__":
    main()
