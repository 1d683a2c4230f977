"""The papers' datasets, each read from its official layout."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, first_line
from training.data.listing import Listing, Request


class Layout(NamedTuple):
    name: str
    folder: str
    """What its archive unpacks to. A user may give that folder or the one above."""
    marker: str
    """A pattern for a file that only this dataset has."""
    reader: str
    """`module:function` in this package. It takes the dataset's folder and a `Request`."""


LAYOUTS = (Layout("CUB-200-2011", "CUB_200_2011", "image_class_labels.txt", "cub:read"),)


def read_known_layout(source: Path, request: Request) -> Listing | None:
    """The listing of `source` if it is one of `LAYOUTS`."""
    for layout in LAYOUTS:
        for root in (source, *sorted(source.glob(layout.folder))):
            if any(root.glob(layout.marker)):
                read: Callable[[Path, Request], Listing] = pkgutil.resolve_name(f"{__name__}.{layout.reader}")
                request.findings.notes.append(f"Read {root} as {layout.name}")
                try:
                    return read(root, request)
                except DataError:
                    raise
                except (ValueError, LookupError, RuntimeError) as error:
                    cause = f"no entry for {error}" if isinstance(error, KeyError) else first_line(error)
                    raise DataError(f"{root} looks like {layout.name}, but is not whole: {cause}.") from error
    return None
