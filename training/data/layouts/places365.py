"""Places365-Standard (Zhou et al. 2017), in the layout that torchvision reads."""

from pathlib import Path

from torchvision.datasets import Places365

from training.data.listing import Entry, Listing, Request


def read(root: Path, request: Request) -> Listing:
    """The official test labels are not public, so the validation set is the test split."""
    small = not (root / "val_large").is_dir()
    entries = []
    for official, split in (("train-standard", "train"), ("val", "test")):
        places = Places365(root, official, small=small)
        # "/a/apartment_building/outdoor" is filed under its first letter.
        name_of = {label: name.split("/", 2)[-1] for name, label in places.class_to_idx.items()}
        for file, label in places.imgs:
            path = Path(file).relative_to(root).as_posix()
            entries.append(Entry(path, path, name_of[label], split))
    return Listing(root, entries)
