import pytest

from pullback.mxnet import nd


@pytest.fixture
def leaf():
    def make(values, grad_req="write"):
        x = nd.array(values)
        x.attach_grad(grad_req)
        return x

    return make
