"""Train a Wasserstein GAN with a gradient penalty (Gulrajani and others, 2017) on handwritten digits.

The critic's loss holds the critic's own input gradient, so every step differentiates through a backward pass.
"""

import torch
from common import make_parser, positive, save_curves, save_grid, start
from dcgan import LATENT, initialize, make_generator
from digits import add_data_option, energy_distance, load_digits
from torch import nn
from tqdm import trange


def make_critic(width):
    """Without batch norm, since the penalty is on each image's own gradient."""
    return nn.Sequential(
        nn.Conv2d(1, width, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width, 2 * width, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(2 * width, 4 * width, 3, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Flatten(),
        nn.Linear(4 * width * 4 * 4, 1),
    )


def gradient_norms(critic, real, fake):
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1)).requires_grad_()
    (gradient,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return gradient.flatten(1).norm(dim=1)


def main():
    parser = make_parser(__doc__, steps=3000)
    add_data_option(parser)
    parser.add_argument("--batch-size", type=positive, default=32)
    parser.add_argument("--width", type=positive, default=16)
    parser.add_argument("--critic-steps", type=positive, default=2, help="for each step of the generator")
    args = start(parser)

    images, _ = load_digits(args.data)
    generator, critic = make_generator(args.width).apply(initialize), make_critic(args.width)
    optimizer_g = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.9))
    optimizer_c = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.5, 0.9))
    fixed_noise = torch.randn(64, LATENT, 1, 1)

    before = energy_distance((generator(fixed_noise) + 1) / 2, images)
    curves = {"Wasserstein estimate": [], "gradient norm": []}
    for _ in trange(args.steps, desc="WGAN-GP", unit="step"):
        for _ in range(args.critic_steps):
            real = 2 * images[torch.randint(len(images), (args.batch_size,))] - 1
            fake = generator(torch.randn(args.batch_size, LATENT, 1, 1))
            distance = critic(real).mean() - critic(fake.detach()).mean()
            norms = gradient_norms(critic, real, fake.detach())
            optimizer_c.zero_grad()
            (10 * ((norms - 1) ** 2).mean() - distance).backward()
            optimizer_c.step()

        optimizer_g.zero_grad()
        (-critic(fake).mean()).backward(inputs=list(generator.parameters()))
        optimizer_g.step()
        curves["Wasserstein estimate"].append(distance.item())
        curves["gradient norm"].append(norms.mean().item())

    samples = (generator(fixed_noise) + 1) / 2
    print(f"energy distance to real digits: {before:.4f} -> {energy_distance(samples, images):.4f}")
    print(f"gradient norm of the critic: {curves['gradient norm'][0]:.3f} -> {curves['gradient norm'][-1]:.3f}")
    save_grid(args.out / "wgan_gp_samples.png", samples)
    save_curves(args.out / "wgan_gp_losses.png", "", curves)


if __name__ == "__main__":
    main()
