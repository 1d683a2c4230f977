"""Oxford 102 Flowers (Nilsback and Zisserman 2008), with torchvision's names for its numbered classes."""

from pathlib import Path

from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from torchvision.datasets import Flowers102

from training.data.listing import Entry, Listing, Request


def read(root: Path, request: Request) -> Listing:
    try:
        labels = loadmat(root / "imagelabels.mat")["labels"].ravel()
        members = loadmat(root / "setid.mat")
    except MatReadError as error:
        raise ValueError(error) from error
    entries = []
    for split, key in (("train", "trnid"), ("val", "valid"), ("test", "tstid")):
        for image in members[key].ravel().tolist():
            path = f"jpg/image_{image:05d}.jpg"
            entries.append(Entry(path, path, Flowers102.classes[labels[image - 1] - 1], split))
    return Listing(root, entries)
