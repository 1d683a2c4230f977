"""What is evaluated: a model, with the images that it is tested on."""

from dataclasses import dataclass

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.inference.suggestions import HeadFunction
from gcbm_serve.model.contract import Floats
from training.data import Dataset
from training.measuring.held_out import testing_images
from training.measuring.opened import OpenedModel, Sources
from training.run import Run


@dataclass(frozen=True)
class Subject:
    model: ModelDescription
    head: HeadFunction
    dataset: Dataset
    states: Floats
    run: Run | None


def subject_of(opened: OpenedModel, sources: Sources) -> Subject:
    model = opened.description
    dataset = testing_images(opened.read(sources, model.classes, model), sources.data, opened)
    return Subject(model, opened.head, dataset, opened.states(dataset, sources), opened.run)
