"""ImageNet (ILSVRC 2012). torchvision unpacks the three official archives in place on first use."""

from pathlib import Path

from torchvision.datasets import ImageNet

from training.data.listing import Entry, Listing, Request


def read(root: Path, request: Request) -> Listing:
    """The official test labels are not public, so the validation set is the test split."""
    entries = []
    for official, split in (("train", "train"), ("val", "test")):
        images = ImageNet(root, official)
        # The synset's number stays in the name: "crane" is both a bird and a machine.
        names = [f"{words[0]} ({synset})" for words, synset in zip(images.classes, images.wnids, strict=True)]
        for file, label in images.imgs:
            path = Path(file).relative_to(root).as_posix()
            entries.append(Entry(path, path, names[label], split))
    return Listing(root, entries)
