"""The primitives that sparse matrices rest on. tests/sparse has the ops that call them."""

from op_checks import sample

from pullback._ops.sparse.products import sampled_product, sparse_product


def places(t):
    return t.tensor([2, 0, 2, 2, 0]), t.tensor([1, 1, 0, 1, 2])


options = {"like_pytorch": False, "stretches": False}
sample("sparse_product", lambda t, v, x: sparse_product(v, x, *places(t), 4) ** 2, (5,), (3, 2), **options)
sample("sampled_product", lambda t, a, b: sampled_product(a, b, *places(t)) ** 2, (3, 2), (3, 2), **options)


def matrix(t, v):
    return t.sparse_coo_tensor([[0, 0, 2, 2, 2], [1, 2, 0, 1, 2]], v, (4, 3), is_coalesced=True)


for name in ("softmax", "log_softmax"):
    sample(f"sparse {name}", lambda t, v, name=name: getattr(t.sparse, name)(matrix(t, v), 1).values(), (5,), **options)
sample("sparse amax", lambda t, v, x: t.sparse.mm(matrix(t, v), x, "amax"), (5,), (3, 2), **options)
