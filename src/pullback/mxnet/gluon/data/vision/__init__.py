"""Image datasets and transforms. An image is uint8, with the axes height, width and channel."""

from pullback.mxnet.gluon.data.vision import datasets, transforms
from pullback.mxnet.gluon.data.vision.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST, ImageFolderDataset
