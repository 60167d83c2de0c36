"""The nodes of common ops have PyTorch's names."""

import pytest

import pullback

pytestmark = pytest.mark.oracle

# x is a positive matrix, y another, v a vector and i an image, all computed; t is the library and F its functionals.
EXPRESSIONS = """
x + y; x + 1; x - y; x - 1; 1 - x; x * y; 2 * x; x / y; x / 2; -x; x ** 2; x ** y; 2 ** x; x @ y; x @ v; v @ v
x.mm(y); x[None].bmm(y[None]); t.addmm(v, x, y); x.exp(); x.log(); x.sin(); x.cos(); x.tanh(); x.sigmoid(); x.relu()
x.sqrt(); x.abs(); x.square(); x.sum(); x.sum(0); x.mean(); x.mean(0); x.max(); x.max(0)[0]; x.min(); x.min(0)[0]
x.prod(); x.prod(0); x.var(); x.std(); x.norm(); x.cumsum(0); x.logsumexp(0); x.softmax(0); x.log_softmax(0)
x.view(-1); x.reshape(-1); x.flatten(); x.unsqueeze(0); x[None].squeeze(); x[None].squeeze(0); x.t(); x.T; x[None]
x.transpose(0, 1); x.permute(1, 0); x.expand(2, 3, 3); x.repeat(2, 1); x.clone(); x.t().contiguous(); x.double()
x[0]; x[1:]; x[:, 0]; x[0, 1]; x[[0, 1]]; x[x > 0]; x.narrow(0, 0, 1); t.cat([x, y]); t.stack([x, y]); x.unbind()[0]
x.split(1)[0]; x.split([1, 2])[0]; x.chunk(3)[0]; x.gather(0, n[None]); x.index_select(0, n); x.flip(0)
t.where(x > 0, x, y); x.masked_fill(x > 0, 1); x.clamp(0, 1); x.clamp(min=0); t.maximum(x, y); x.add_(1); x.mul_(y)
x.copy_(y); x.fill_(1); x[0].mul_(2); x[0].mul_(2)._base; x.relu_()
F.linear(x, y, v); F.linear(x, y); F.relu(x); F.gelu(x); F.silu(x); F.leaky_relu(x); F.softplus(x)
F.mse_loss(x, y); F.l1_loss(x, y); F.cross_entropy(x, n); F.nll_loss(x, n); F.binary_cross_entropy(x, y)
F.binary_cross_entropy_with_logits(x, y); F.embedding(n, x); F.dropout(x); F.layer_norm(x, (3,))
F.batch_norm(x, None, None, training=True); F.conv2d(i, i); F.conv2d(i, i, v[:1]); F.conv_transpose2d(i, i)
F.max_pool2d(i, 2)
""".replace("\n", ";").strip(";")


def node_name(library, expression):
    x, y = (library.rand(3, 3, requires_grad=True) * 1 for _ in range(2))
    names = {"x": x, "y": y, "v": y[0] * 1, "i": y.view(1, 1, 3, 3), "n": library.arange(3)}
    return type(eval(expression, {"t": library, "F": library.nn.functional, **names}).grad_fn).__name__


@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS.split(";")])
def test_node_has_pytorchs_name(expression):
    import torch

    assert node_name(pullback, expression) == node_name(torch, expression)
