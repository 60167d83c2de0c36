"""`.params` files, sound and damaged, and the way to a state dict."""

import contextlib
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as torch
import pullback.mxnet as mx
from pullback.mxnet import gluon, nd
from pullback.mxnet.gluon import nn

SAMPLES = [path.read_bytes() for path in sorted(Path(__file__).with_name("data").glob("*.params"))]
HEADER, DENSE, CPU_FLOATS = (
    struct.pack("<3Q", 0x112, 0, 1),
    struct.pack("<Ii", 0xF993FAC9, 0),
    struct.pack("<3i", 1, 0, 0),
)


def test_every_truncation_is_refused():
    for sample in SAMPLES:
        for length in range(len(sample)):
            with pytest.raises(mx.MXNetError, match="Invalid NDArray file format"):
                nd.load_frombuffer(sample[:length])


def test_fuzzed_files_load_within_their_size_or_are_refused():
    rng, loaded = np.random.default_rng(0), 0
    extremes = [struct.pack("<q", value) for value in (0, -1, 2**31, 2**32 - 1, 2**62, -(2**63), 33)]
    for _ in range(6000):
        data = bytearray(SAMPLES[rng.integers(len(SAMPLES))])
        for _ in range(rng.integers(1, 4)):
            patch = extremes[rng.integers(len(extremes))] if rng.random() < 0.5 else rng.bytes(rng.integers(5))
            start = 4 * rng.integers(len(data) // 4)
            data[start : start + (len(patch) or 4)] = patch
        with contextlib.suppress(mx.MXNetError):
            arrays = nd.load_frombuffer(bytes(data))
            arrays = arrays.values() if isinstance(arrays, dict) else arrays
            assert sum(array.asnumpy().nbytes for array in arrays) <= len(data)
            loaded += 1
    assert 100 < loaded < 5000


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (struct.pack("<3Q", 0x112, 0, 2**60), "arrays needs"),
        (HEADER + DENSE + struct.pack("<I2q", 2, 2**40, 2**40) + CPU_FLOATS, "of shape"),
        (HEADER + DENSE + struct.pack("<I3q", 3, 2**62, 2**62, 0) + CPU_FLOATS + bytes(8), "Invalid"),
        (HEADER + DENSE + struct.pack("<I", 2**31) + bytes(20), "axes"),
        (HEADER + struct.pack("<Ii", 0xF993FAC9, 1) + bytes(40), "sparse"),
        (HEADER + DENSE + struct.pack("<Iq", 1, 1) + CPU_FLOATS + struct.pack("<f2Q", 1, 1, 2**50), "a name needs"),
    ],
)
def test_impossible_headers(data, reason):
    with pytest.raises(mx.MXNetError, match=reason):
        nd.load_frombuffer(data)


@pytest.mark.parametrize("shape", [struct.pack("<2I", 1, 2), struct.pack("<2Iq", 0xF993FAC8, 1, 2)])
def test_older_formats(shape):
    assert_allclose(nd.load_frombuffer(HEADER + shape + CPU_FLOATS + struct.pack("<2fQ", 3, 4, 0)), [[3, 4]])


def test_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    nd.save(tmp_path / "a.params", nd.ones(2))
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        nd.save(tmp_path / "a.params", nd.zeros(9))
    assert_allclose(nd.load(tmp_path / "a.params"), [[1, 1]])
    assert os.listdir(tmp_path) == ["a.params"]


def test_failed_load_leaves_the_network(tmp_path):
    net = nn.Dense(2, in_units=1)
    net.initialize(mx.init.One())
    for bias, reason in [(nd.ones(3), "shape"), (nd.ones(2, dtype="float64"), "cast_dtype")]:
        nd.save(tmp_path / "a", {"weight": nd.zeros((2, 1)), "bias": bias})
        with pytest.raises(AssertionError, match=reason):
            net.load_parameters(tmp_path / "a")
        assert_allclose(net.weight.data(), [[1], [1]])
    net.load_parameters(tmp_path / "a", cast_dtype=True)
    assert (net.bias.data().dtype, net.bias.data().sum().asscalar()) == (np.float32, 2)


@pytest.mark.parametrize("name", ["dense0_weight", "arg:net_dense0_weight"])
def test_files_with_prefixed_names(tmp_path, name):
    net = nn.Sequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(1, use_bias=False))
    nd.save(tmp_path / "a", {name: nd.array([[2, 3]])})
    net.load_parameters(tmp_path / "a")
    assert net(nd.ones((1, 2))).asscalar() == 5


def test_state_dict_gives_the_same_outputs(tmp_path):
    net, x = nn.Sequential(), nd.random.normal(shape=(2, 3, 6))
    net.add(nn.Conv1D(4, 2), nn.BatchNorm(), nn.LayerNorm(), nn.Dense(3, flatten=False))
    net.add(gluon.rnn.LSTM(2, 2, bidirectional=True, projection_size=1))
    net.initialize()
    net(x)
    for parameter in net.collect_params().values():
        parameter.set_data(nd.random.uniform(0.1, 0.6, parameter.shape))
    net.save_parameters(tmp_path / "a")
    layers = torch.nn.Conv1d(3, 4, 2), torch.nn.BatchNorm1d(4), torch.nn.LayerNorm(5), torch.nn.Linear(5, 3)
    module = torch.nn.Sequential(*layers, torch.nn.LSTM(3, 2, 2, bidirectional=True, proj_size=1)).eval()
    for source in (net, tmp_path / "a"):
        module.load_state_dict(mx.to_state_dict(source))
        assert_allclose(module(torch.tensor(x.asnumpy()))[0].detach().cpu(), net(x), 1e-5)
