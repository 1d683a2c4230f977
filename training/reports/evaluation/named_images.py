"""The part of a report that names images: each one's answer, and the labels to look at again."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageOps

from gcbm_serve.errors import ImageError
from gcbm_serve.images.regions import Region
from gcbm_serve.tables.writing import csv_line, path_from, write_table
from training.metrics.suspects import Suspect, suspect_classes, suspect_concepts
from training.reports.evaluation.gallery import SIDE, as_url
from training.reports.evaluation.subject import Subject

_PICTURES = 12


def suspects_of(subject: Subject) -> dict[str, list[Suspect]]:
    """A label-free model's concepts are scores, which can't tell against a label."""
    dataset, has_probabilities = subject.dataset, subject.model.concept_kind == "probability"
    return {
        "Classes": suspect_classes(subject.assessment.class_probs, dataset),
        "Concepts": suspect_concepts(subject.answers.concept_probs, dataset) if has_probabilities else [],
    }


def pictured(subject: Subject, suspects: list[Suspect]) -> Iterator[tuple[Suspect, str | None]]:
    """The first few, each with what the model sees of its image, if that is at hand."""
    preprocessing, files = subject.model.preprocessing, subject.dataset.images()
    for one in suspects[:_PICTURES]:
        url = None
        with suppress(ImageError):
            if preprocessing:
                url = as_url(ImageOps.contain(Image.fromarray(preprocessing(files[one.row])), (SIDE, SIDE)))
        yield one, url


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
    """An input for `gcbm score`, with a row for each image. Those whose class is in doubt come first."""
    dataset, by_row = subject.dataset, dict[int, list[Suspect]]()
    for one in (one for suspects in suspects_of(subject).values() for one in suspects):
        by_row.setdefault(one.row, []).append(one)
    files, images = dataset.files(), dataset.images()
    rows = [["path", "in_doubt", "doubt", *["roi"] * bool(dataset.roi)]]
    for row, own in by_row.items():
        said = "; ".join(f"{one.concept or 'class'} is {one.given}, perhaps {one.likelier}" for one in own)
        rows.append([path_from(file, files[row]), said, f"{own[0].doubt:.3f}"])
        if isinstance(image := images[row], Region):
            roi = image.roi
            box = " ".join(map(str, roi)) if isinstance(roi, tuple) else ""
            rows[-1].append(path_from(file, roi) if isinstance(roi, Path) else box)
    write_table(file, [*map(csv_line, rows)])
