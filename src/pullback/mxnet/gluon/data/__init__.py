"""Datasets, samplers and the DataLoader."""

from pullback.mxnet.gluon.data import vision
from pullback.mxnet.gluon.data.dataloader import DataLoader
from pullback.mxnet.gluon.data.dataset import ArrayDataset, Dataset, SimpleDataset
from pullback.mxnet.gluon.data.sampler import BatchSampler, FilterSampler, RandomSampler, Sampler, SequentialSampler
