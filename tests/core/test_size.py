"""`Size`, whose subscript is compiled."""

import pytest

import pullback as torch


def test_subscripts_stay_the_same_once_the_interpreter_has_specialized_them():
    shape = torch.zeros(2, 3, 4).shape
    for _ in range(200):
        assert (shape[-1], shape[1:], type(shape[::-1]), shape[:2].numel()) == (4, (3, 4), torch.Size, 6)
    assert list(map(shape.__getitem__, [1, slice(1)])) == [3, torch.Size([2])]
    assert hash(shape[1:]) == hash((3, 4))
    with pytest.raises(IndexError):
        shape[3]
