"""Columns that describe the record and not the image: who or what it is of, and how it was made.

No table says which those are, so this goes by the words of a name or of the values, and asks.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from gcbm_serve.images.formats import is_image_name
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.tables.cells import clean_path, is_unknown, words_in
from gcbm_serve.tables.table import DERIVED
from training.data.reading.class_column import restates
from training.data.reading.sheet import Column
from training.data.records.findings import some
from training.data.records.listing import Request

# No finding has one of these in its name.
_PEOPLE = (
    "annotator|assessor|author|clinician|curator|doctor|examiner|expert|grader|inspector|labell?er|observer"
    "|operator|pathologist|photographer|physician|radiologist|rater|reader|reviewer|submitter|technician|user"
    "|username|email|initials"
)
_CIRCUMSTANCES = (
    "camera|clinic|cohort|consent|dataset|facility|hospital|institution|laboratory|licen[cs]e|magnification"
    "|manufacturer|microscope|modality|protocol|scanner|session|submission|time ?point|timestamp|vendor|visit"
)
# These say so only at the end of a name: `leaf age`, but not `age spots`.
_ENDINGS = (
    "age|approved|by|completed?|country|date|day|device|done|dpi|event|excluded?|format|gender|instance|lab"
    "|location|locked|lot|machine|month|order|owner|resolution|reviewed|sensor|sex|shift|site|source|station|status"
    "|instrument|transect|validated|verified|version|ward|week|worker|year|(?:^|study |medical )cent(?:er|re)"
    "|(?:access|annotation|form|grading|review|study|treatment|trial) (?:arm|group|phase|round|state)"
)
_CODE = r"(?: ?id| (?:name|no|number|code|type|group|\d+))*"
_RECORD = re.compile(rf"(?:.* )?(?:(?:{_PEOPLE}|{_CIRCUMSTANCES})s?(?: .*)?|(?:{_ENDINGS}){_CODE})")
_RECORD_VALUE = re.compile(
    rf"(?:.* )?(?:{_PEOPLE}|{_CIRCUMSTANCES}|{_ENDINGS}|arm|batch) (?:\d+|[a-z])|dr .*"
)
_OF_A_BOX = ("difficult", "iscrowd", "occluded", "truncated")  # As PASCAL VOC and COCO flag one.
_UNITS = "case|donor|individual|participant|patient|specimen|slide|study|subject|video"
_UNIT = re.compile(rf"(?:.* )?(?:(?:{_UNITS}) ?(?:id|name|no|number|code)?|u?u?id|mrn)")
_LEAST_UNITS = 4  # Fewer can't be dealt over three splits.


def ask_about_records(concepts: Sequence[Column], request: Request) -> None:
    found = [c for c in concepts if _is_of_the_record(c) or (request.settings.roi and c.folded in _OF_A_BOX)]
    if found and not request.settings.concept_columns:
        request.doubt(
            f"{some(found, 50)} may describe the record, and not what the image shows. Name such columns in "
            "--ignore-columns, or in --fact-columns if they will be given with each image. "
            "To predict them, list the concepts with --concept-columns."
        )
        others = (column.name.partition(SEPARATOR)[0] for column in concepts if column not in found)
        request.findings.settled["concept_columns"] = list(dict.fromkeys(others))


def ask_about_units(unused: Sequence[Column], image: Column, label: Column, request: Request) -> None:
    """Images of one patient on both sides of a split would flatter every figure."""
    if request.settings.group_by or request.settings.case_column:
        return
    for column in unused:
        is_unit = _UNIT.fullmatch(_words(column.name)) and not _is_of_the_record(column)
        if is_unit and _recurs(column, image) and not restates(column, label):
            request.doubt(
                f"Several images share a value of {column}. If they belong together, as a patient's do, "
                f"give --group-by {column}. For one answer to them all, give --case-column {column}. "
                "If not, name it in --ignore-columns."
            )


def ask_about_views(unused: Sequence[Column], image: Column, request: Request) -> None:
    """A picture that was made from the image, or from its class, would give the answer away."""
    others = [c for c in unused if c.share(is_image_name) > 0.5 and not DERIVED.search(c.folded)]
    others = [c for c in others if any(_stem(a) != _stem(b) for a, b in zip(c, image, strict=True) if a)]
    if others and not (request.settings.image_column or request.settings.concept_columns):
        flags = " ".join(f"--image-column {column}" for column in (image, *others))
        request.doubt(
            f"{some(others)} may hold further views of each case. To use them, give {flags}. "
            "If not, name them in --ignore-columns."
        )


def _stem(cell: str) -> str:
    return PurePosixPath(clean_path(cell)).stem


def _is_of_the_record(column: Column) -> bool:
    if _RECORD.fullmatch(_words(column.name.partition(SEPARATOR)[0])):
        return True
    return column.share(lambda cell: "@" in cell or _RECORD_VALUE.fullmatch(_words(cell))) > 0.5


def _recurs(column: Column, image: Column) -> bool:
    images_of = defaultdict(set)
    for cell, path in zip(column, image, strict=True):
        images_of[cell].add(path)
    sizes = [len(paths) for cell, paths in images_of.items() if not is_unknown(cell)]
    return len(sizes) >= _LEAST_UNITS and max(sizes) > 1


def _words(text: str) -> str:
    return " ".join(words_in(text))
