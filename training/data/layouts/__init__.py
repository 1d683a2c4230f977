"""The papers' datasets, each read from its official layout."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, first_line
from training.data.records.listing import Listing, Request


class Layout(NamedTuple):
    name: str
    reader: str
    """`module:function` in this package. It takes the dataset's folder and a `Request`."""
    folder: str
    """What its archive unpacks to. A user may give that folder or the one above."""
    files: tuple[str, ...]
    """Patterns for the files that tell it. In a folder of the official name, the first is enough."""

    def is_at(self, root: Path) -> bool:
        needed = self.files[:1] if root.match(self.folder) else self.files
        return all(any(map(Path.is_file, root.glob(pattern))) for pattern in needed)


LAYOUTS = (
    Layout("CUB-200-2011", "animals:read_cub", "CUB_200_2011", ("image_class_labels.txt", "images.txt")),
    Layout("AwA2", "animals:read_awa2", "Animals_with_Attributes2", ("predicate-matrix-binary.txt",)),
    Layout("CelebA", "celeba:read", "celeba", ("list_attr_celeba.txt",)),
    Layout("CelebA", "celeba:read", "CelebA", ("Anno/list_attr_celeba.txt",)),
    Layout(
        "CheXpert",
        "medical:read_chexpert",
        "CheXpert-v1.0*",
        ("train.csv", "train/patient*/study*/view*.jpg"),
    ),
    Layout("HAM10000", "medical:read_ham10000", "dataverse_files", ("HAM10000_metadata*",)),
    Layout("CIFAR-10", "vision:read_cifar", "cifar-10-batches-py", ("batches.meta",)),
    Layout("CIFAR-100", "vision:read_cifar", "cifar-100-python", ("meta", "train", "test")),
    Layout("Flowers102", "vision:read_flowers102", "flowers-102", ("imagelabels.mat", "setid.mat")),
    Layout("Places365", "vision:read_places365", "places365", ("categories_places365.txt",)),
    Layout("ImageNet", "vision:read_imagenet", "imagenet", ("ILSVRC2012_devkit_t12.tar.gz",)),
)


def find_layout(source: Path) -> tuple[Layout, Path] | None:
    """The first of `LAYOUTS` that `source` is, or else that it holds, and its folder."""
    candidates = [(layout, source) for layout in LAYOUTS]
    candidates += [(layout, root) for layout in LAYOUTS for root in sorted(source.glob(layout.folder))]
    return next(((layout, root) for layout, root in candidates if layout.is_at(root)), None)


def read_layout(layout: Layout, root: Path, request: Request) -> Listing:
    read: Callable[[Path, Request], Listing] = pkgutil.resolve_name(f"{__name__}.{layout.reader}")
    request.note(f"Read {root} as {layout.name}")
    try:
        return read(root, request)
    except DataError:
        raise
    except (ValueError, LookupError, RuntimeError) as error:
        cause = f"no entry for {error}" if isinstance(error, KeyError) else first_line(error)
        cause = cause.partition(". You can")[0]  # torchvision's advice is for its own callers.
        raise DataError(f"{root} looks like {layout.name}, but is not whole: {cause}.") from error
