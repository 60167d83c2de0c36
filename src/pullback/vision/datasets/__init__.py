"""Image datasets with torchvision's API. See docs/data.md."""

from pullback.vision.datasets import utils
from pullback.vision.datasets.cifar import CIFAR10, CIFAR100
from pullback.vision.datasets.fakedata import FakeData
from pullback.vision.datasets.folder import DatasetFolder, ImageFolder
from pullback.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from pullback.vision.datasets.vision import VisionDataset
