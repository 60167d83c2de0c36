"""A Gluon network with two losses: it classifies digits, and rebuilds them from the same features.

Three ways to differentiate both losses give one gradient. A fourth, which looks as good, loses the first loss:
add --show-mistake to see it, or to have `pullback explain` find it.
"""

import sys

import mxnet as mx
from common import make_parser, save_curves, start
from digits import add_data_option, load_digits
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

BATCH_SIZE = 64


class TwoHeads(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.body = nn.HybridSequential()
            self.body.add(nn.Dense(128, activation="relu"), nn.Dense(64, activation="relu"))
            self.classify = nn.Dense(10)
            self.rebuild = nn.Dense(784)

    def hybrid_forward(self, F, images):
        features = self.body(images)
        return self.classify(features), self.rebuild(features)


cross_entropy, pixel_loss = gluon.loss.SoftmaxCrossEntropyLoss(), gluon.loss.SigmoidBinaryCrossEntropyLoss(weight=5)


def two_losses(net, images, labels):
    with autograd.record():
        scores, pixels = net(images)
        return cross_entropy(scores, labels), pixel_loss(pixels, images)


def as_a_list(a, b):
    autograd.backward([a, b])


def as_a_sum(a, b):
    with autograd.record():
        total = a + b
    total.backward()


def one_by_one(a, b):
    a.backward(retain_graph=True)
    b.backward()


def gradient(net, batch, differentiate, grad_req):
    parameters = net.collect_params()
    parameters.setattr("grad_req", grad_req)
    parameters.zero_grad()
    differentiate(*two_losses(net, *batch))
    return nd.concat(*[parameter.grad().reshape(-1) for parameter in parameters.values()], dim=0)


def compare(net, batch, show_mistake):
    """Print how far each way is from `autograd.backward([a, b])`, relative to the size of the gradient."""
    reference = gradient(net, batch, as_a_list, "write")
    ways = [
        ("difference of (a + b).backward()", as_a_sum, "write"),
        ("difference of two calls with grad_req='add'", one_by_one, "add"),
    ]
    if show_mistake:
        ways.append(("difference of two calls with grad_req='write', which is wrong", one_by_one, "write"))
    for label, differentiate, grad_req in ways:
        difference = (gradient(net, batch, differentiate, grad_req) - reference).norm() / reference.norm()
        print(f"{label}: {difference.asscalar():.1e}")


def main():
    parser = make_parser(__doc__, steps=600)
    add_data_option(parser)
    parser.add_argument("--show-mistake", action="store_true", help="also try two calls that overwrite one buffer")
    args = start(parser)
    mx.random.seed(args.seed)
    ctx = mx.gpu(args.device.index) if args.device.type == "cuda" else mx.cpu()
    images, labels = (nd.array(each.cpu().numpy(), ctx) for each in load_digits(args.data))
    held_out = len(images) // 5
    if len(images) - held_out < BATCH_SIZE:
        sys.exit(f"error: {len(images)} digits are too few for batches of {BATCH_SIZE}")

    net, curves = TwoHeads(), {"classification": [], "reconstruction": []}
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.002})
    for _ in range(args.steps):
        rows = nd.random.randint(held_out, len(images), BATCH_SIZE, ctx=ctx)
        losses = two_losses(net, images[rows], labels[rows])
        as_a_list(*losses)
        trainer.step(BATCH_SIZE)
        for curve, loss in zip(curves.values(), losses):
            curve.append(loss.mean().asscalar())

    for name, curve in curves.items():
        print(f"{name} loss: {curve[0]:.3f} -> {curve[-1]:.3f}")
    accuracy = mx.metric.Accuracy()
    accuracy.update(labels[:held_out], net(images[:held_out])[0])
    print(f"held-out accuracy: {accuracy.get()[1]:.3f}")
    compare(net, (images[:BATCH_SIZE], labels[:BATCH_SIZE]), args.show_mistake)
    save_curves(args.out / "mxnet_two_losses.png", "loss", curves)


if __name__ == "__main__":
    main()
