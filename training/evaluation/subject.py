"""What is evaluated: a model, with the images that it is tested on."""

from dataclasses import dataclass

from gcbm_serve.contract import Floats
from gcbm_serve.manifest import ModelDescription
from gcbm_serve.policies import HeadFunction
from training.data import Dataset
from training.evaluation.held_out import testing_images
from training.evaluation.opened import OpenedModel, Sources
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
