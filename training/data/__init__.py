"""Labelled images from a table, from class folders or from a known dataset's own layout."""

from training.data.dataset import SPLITS, Dataset, Split
from training.data.loading import check_dataset, load_dataset, read_for_model
from training.settings.data import DataSettings

__all__ = ["SPLITS", "DataSettings", "Dataset", "Split", "check_dataset", "load_dataset", "read_for_model"]
