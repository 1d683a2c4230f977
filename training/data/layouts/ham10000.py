"""HAM10000 (Tschandl et al. 2018): seven diagnoses of skin lesions, with no concept labels."""

from pathlib import Path, PurePosixPath

from gcbm_serve.tables import open_table
from training.data.listing import Entry, Listing, Request
from training.data.reading.locate import image_files


def read(root: Path, request: Request) -> Listing:
    """A lesion's images stay in one split. The ISIC 2018 test set is the test split if it is there."""
    tables = {min(root.glob("HAM10000_metadata*")): "train"}
    if test := min(filter(Path.is_file, root.glob("ISIC2018_Task3_Test_GroundTruth.*")), default=None):
        tables[test] = "test"
    # The images come in several archives, which people unpack side by side or into one folder.
    path_of = {PurePosixPath(path).stem: path for path in image_files(request.settings.images or root, 2)}
    entries = []
    for file, split in tables.items():
        with open_table(file, file.name) as table:
            columns = [table.column(name) for name in ("image_id", "dx", "lesion_id")]
            for row in table:
                image, diagnosis, lesion = (row.cells[at] for at in columns)
                entries.append(
                    Entry(table.place(row), path_of.get(image, f"{image}.jpg"), diagnosis, split, lesion)
                )
    return Listing(root, entries)
