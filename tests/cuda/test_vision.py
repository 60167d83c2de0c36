"""Loading stays on the CPU, and transforms follow their image."""

import io

import numpy as np
import pytest
from PIL import Image
from vision.cases import CASES, PIXELS

import pullback as torch
from pullback.utils import data
from pullback.vision import datasets, transforms, utils
from pullback.vision.transforms import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
IMAGES = {"bytes": torch.from_numpy(PIXELS).permute(2, 0, 1), "floats": F.to_tensor(PIXELS)}


@pytest.fixture
def gpu():
    return torch.device("cuda", torch.cuda.device_count() - 1)


@pytest.mark.parametrize("key", [key for key in CASES if not key.endswith("picture")])
def test_a_transform_gives_the_cpus_image(key, gpu):
    name, arguments, kind = CASES[key]
    expected, found = (getattr(F, name)(IMAGES[kind].to(device), *arguments) for device in ("cpu", gpu))
    assert found.device == gpu
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=1 if kind == "bytes" else 1e-5)


def test_equalize_follows_pillow(gpu):
    images = (torch.rand(2, 3, 30, 40) ** 3 * 200).byte()
    images[0, 0], images[0, 1, 1:] = 7, 255
    assert torch.equal(F.equalize(images.to(gpu)).cpu(), F.equalize(images))
    assert not torch.equal(F.equalize(images), images)


@pytest.mark.parametrize("default", ["cpu", "cuda"])
def test_augmenting_and_laying_out_never_wait(default, gpu, traffic):
    steps = [transforms.RandomCrop(6, 2, padding_mode="reflect"), transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)]
    steps += [transforms.RandomChoice([F.hflip, F.vflip]), transforms.RandomRotation(30)]
    steps += [transforms.Normalize([0.5] * 3, [0.2] * 3), transforms.RandomErasing(1, value="random")]
    images = torch.rand(3, 3, 8, 8, device=gpu)
    with torch.device(default), traffic() as log:
        grid = utils.make_grid(transforms.Compose(steps)(images), 2, normalize=True, scale_each=True)
    assert (grid.device, grid.shape) == (gpu, (3, 18, 18))
    assert [entry for entry in log if entry.kind != "upload"] == []


def test_save_image(gpu):
    file = io.BytesIO()
    utils.save_image(IMAGES["floats"].to(gpu), file, "png")
    np.testing.assert_array_equal(Image.open(file), PIXELS)
    assert F.to_pil_image(IMAGES["bytes"].to(gpu)) == Image.fromarray(PIXELS)


@pytest.mark.parametrize("workers", [0, 1])
def test_loading_keeps_to_the_cpu_under_another_default(workers, gpu, traffic):
    pictures = datasets.FakeData(4, (3, 4, 4), transform=transforms.ToTensor())
    samples = data.StackDataset(pictures, [(np.ones(2), np.float32(1), 0.5)] * 4)
    with gpu, traffic() as log:
        part, _ = data.random_split(samples, [3, 1])
        for sampler in None, data.WeightedRandomSampler([1, 2, 3], 3), data.SubsetRandomSampler(range(3)):
            (((images, labels), rest),) = data.DataLoader(part, 3, sampler is None, sampler, num_workers=workers)
            assert all(each.is_cpu and len(each) == 3 for each in (images, labels, *rest))
    assert not log


def test_a_dataset_on_a_gpu_loads_without_waiting(gpu, traffic):
    numbers = torch.arange(6, device=gpu)
    for dataset in data.TensorDataset(numbers), [(each,) for each in numbers]:
        with traffic() as log:
            batches = [batch for (batch,) in data.DataLoader(dataset, 4, shuffle=True, pin_memory=True)]
        assert [entry for entry in log if entry.kind != "upload"] == []
        assert torch.equal(torch.cat(batches).sort().values, numbers)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("kind", [data.TensorDataset, list, lambda numbers: numbers])
def test_forked_workers_refuse_a_dataset_on_a_gpu(kind, batch_size, gpu):
    dataset = kind(torch.arange(4, device=gpu))
    loader = data.DataLoader(dataset, batch_size, num_workers=1, multiprocessing_context="fork", timeout=60)
    with pytest.raises(RuntimeError, match="Keep a DataLoader's samples on the CPU"):
        next(iter(loader))


def test_spawned_workers_load_it(gpu):
    numbers = torch.arange(4, device=gpu)
    assert torch.equal(
        torch.cat(list(data.DataLoader(numbers, 2, num_workers=1, multiprocessing_context="spawn"))), numbers
    )
