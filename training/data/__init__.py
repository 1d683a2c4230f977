"""Labelled images from a table, from class folders or from a known dataset's own layout."""

from training.data.loading.pipeline import check_dataset, load_dataset, read_for_model
from training.data.records.dataset import SPLITS, AddedLabel, Dataset, Split
from training.data.records.regions import ImageFile
from training.data.splitting.ledger import Ledger
from training.data.splitting.previous_run import PreviousRun
from training.data.splitting.splits import draw_folds
from training.settings.data import DataSettings

__all__ = [
    "SPLITS",
    "AddedLabel",
    "DataSettings",
    "Dataset",
    "ImageFile",
    "Ledger",
    "PreviousRun",
    "Split",
    "check_dataset",
    "draw_folds",
    "load_dataset",
    "read_for_model",
]
