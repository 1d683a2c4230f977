"""Labelled images from a table, from class folders or from a known dataset's own layout."""

from training.data.loading.pipeline import check_dataset, load_dataset, read_for_model
from training.data.records.dataset import SPLITS, AddedLabel, Dataset, Split
from training.data.records.regions import ImageFile
from training.data.splitting.previous_run import PreviousRun
from training.settings.data import DataSettings

__all__ = [
    "SPLITS",
    "AddedLabel",
    "DataSettings",
    "Dataset",
    "ImageFile",
    "PreviousRun",
    "Split",
    "check_dataset",
    "load_dataset",
    "read_for_model",
]
