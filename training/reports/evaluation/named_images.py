"""The part of a report that names images: each one's answer, the labels to look at again, and the copies."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageOps

from gcbm_serve.errors import ImageError
from gcbm_serve.images.regions import Region
from gcbm_serve.tables.suspects import IN_DOUBT, REGION
from gcbm_serve.tables.writing import csv_line, path_from, write_table
from training.data import ImageFile
from training.metrics.suspects import Suspect
from training.reports.evaluation.gallery import SIDE, as_url
from training.reports.evaluation.subject import Subject

_PICTURES, _SETS = 12, 6


def pictured(subject: Subject, suspects: list[Suspect]) -> Iterator[tuple[Suspect, str | None]]:
    """The first few, each with its picture."""
    files = subject.dataset.images()
    return ((one, _picture(subject, files[one.row])) for one in suspects[:_PICTURES])


def pictured_copies(subject: Subject) -> Iterator[list[tuple[str, str | None]]]:
    for paths in subject.copies[:_SETS]:
        files = (subject.dataset.root / path for path in paths[:_SETS])
        whole = (Region(file, (0, 0, 1, 1)) if subject.dataset.roi else file for file in files)
        yield [(path, _picture(subject, image)) for path, image in zip(paths, whole, strict=False)]


def _picture(subject: Subject, image: ImageFile) -> str | None:
    """What the model sees of it, if that is at hand."""
    with suppress(ImageError):
        if preprocessing := subject.model.preprocessing:
            return as_url(ImageOps.contain(Image.fromarray(preprocessing(image)), (SIDE, SIDE)))
    return None


def write_copies(subject: Subject, file: Path) -> None:
    rows = [[str(number), path] for number, paths in enumerate(subject.copies, 1) for path in paths]
    write_table(file, [*map(csv_line, [["set", "path"], *rows])])


def write_predictions(subject: Subject, file: Path) -> None:
    dataset, assessment = subject.dataset, subject.assessment
    rows = [["path", "label", "predicted", "confidence", "needs_review"]]
    answers = zip(assessment.labels, assessment.confidence, assessment.reasons, strict=True)
    for path, label, (predicted, confidence, reason) in zip(
        dataset.paths, dataset.labels, answers, strict=True
    ):
        marked = "false" if reason is None else "true"
        rows.append([path, dataset.classes[label], dataset.classes[predicted], f"{confidence:.6g}", marked])
    write_table(file, [*map(csv_line, rows)])


def write_suspects(subject: Subject, file: Path) -> None:
    """For `gcbm review`, with a row for each image. Those whose class is in doubt come first."""
    dataset, by_row = subject.dataset, dict[int, list[Suspect]]()
    for one in (one for suspects in subject.suspects.values() for one in suspects):
        by_row.setdefault(one.row, []).append(one)
    files, images = dataset.files(), dataset.images()
    rows = [["path", IN_DOUBT, "doubt", *[REGION] * bool(dataset.roi)]]
    for row, own in by_row.items():
        said = "; ".join(f"{one.concept or 'class'} is {one.given}, perhaps {one.likelier}" for one in own)
        rows.append([path_from(file, files[row]), said, f"{own[0].doubt:.3f}"])
        if isinstance(image := images[row], Region):
            roi = image.roi
            box = " ".join(map(str, roi)) if isinstance(roi, tuple) else ""
            rows[-1].append(path_from(file, roi) if isinstance(roi, Path) else box)
    write_table(file, [*map(csv_line, rows)])
