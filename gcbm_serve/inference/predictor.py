"""Predict, and correct a prediction, without PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, cast

import numpy as np
from typing_extensions import Self

from gcbm_serve.backends import open_backend
from gcbm_serve.backends.base import Backend
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.decision.contrast import Versus
from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import ImageSource
from gcbm_serve.images.regions import NO_ROI, Region, Roi, with_edges
from gcbm_serve.inference.arguments import each_override, is_case, listed, regions, views_of, with_facts_in
from gcbm_serve.inference.explainer import TOP_CLASSES, Explainer, check_count
from gcbm_serve.inference.feeding import marking_blanks, passes
from gcbm_serve.inference.locating import Locate
from gcbm_serve.records.boxes import BoxFormat
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.overrides import Overrides, parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.trust import Trust
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.storage import StrPath
from gcbm_serve.tables.frames import Frame


class Predictor:
    """A model that is ready to answer. Threads can share it."""

    def __init__(self, bundle: Bundle, backend: Backend, threads: int | None = None) -> None:
        self._cores = threads or usable_cores()
        self.manifest, self.explainer = bundle.manifest, Explainer(bundle)
        self.run, self.batch_size, self._backend = backend.run, backend.batch_size, backend.name

    @classmethod
    def load(cls, bundle: StrPath, backend: str = "auto", *, threads: int | None = None) -> Self:
        """Open a bundle's or run's folder, a tag, or a packaged model by name.

        `backend` is "auto", or one that `gcbm doctor` lists. `threads` limits the CPU cores used.
        """
        if threads is not None:
            check_count("threads", threads, least=1)
        opened = open_bundle(bundle)
        return cls(opened, open_backend(backend, opened, threads), threads)

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._backend

    @property
    def model_id(self) -> str:
        """Models with the same id accept each other's states."""
        return self.manifest.model_id

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes."""
        return self.manifest.classes

    @property
    def concepts(self) -> tuple[str, ...]:
        """The names of the concepts, in the order of a prediction's."""
        return self.manifest.concepts

    def predict(
        self,
        image: ImageSource | Sequence[ImageSource],
        overrides: Overrides | None = None,
        *,
        roi: Roi | Sequence[Roi | None] | None = None,
        box_format: BoxFormat | None = None,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | None = None,
        reviewer: str | None = None,
        versus: Versus = None,
        similar: int = 0,
        locate: Locate = False,
    ) -> Prediction:
        """Classify one image: a path, a file's bytes, a PIL image, an RGB array or a tensor.

        A model that was trained on cases also takes a list of one case's images.
        `overrides` maps a concept to how surely it is present, or a group to its value. A frame's row works.
        `roi` is the part to look at: `[left, top, right, bottom]` in pixels or fractions, or a mask.
        `box_format` reads its numbers otherwise: "xywh", "cxcywh" or "percent".
        A model that was trained on regions needs one, and `[0, 0, 1, 1]` is the whole image.
        `suggest` asks for that many questions worth checking next, and `top_k` for that many classes.
        `trust` is how reliable the overrides are: 1 takes them at their word, and "auto" judges from them.
        `reviewer` names who gave them, so that "auto" starts from what `calibrate` learned of that person.
        `versus` names a class to set the label against, and `locate` asks where the concepts were read.
        `similar` asks for that many of the nearest training images.
        """
        override = parse_overrides(overrides, self.manifest)
        explain = self._explaining(suggest, top_k, trust, reviewer, versus, locate, similar)
        if is_case(image):
            return explain(self._of_case(image, roi, box_format), override[None])[0]
        pixels, window = self.manifest.preprocessing.framed(
            Region(cast(Any, image), with_edges(roi, box_format))
        )
        plain = marking_blanks(self.run, self.manifest.preprocessing, pixels[None])
        return explain(plain, override[None], [window])[0]

    def predict_batch(
        self,
        images: Iterable[ImageSource | Sequence[ImageSource]] | Frame,
        overrides: Overrides | Sequence[Overrides | None] | Frame | None = None,
        *,
        roi: Roi | Sequence[Roi | None] | None = None,
        box_format: BoxFormat | None = None,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | None = None,
        reviewer: str | None = None,
        versus: Versus = None,
        similar: int = 0,
        locate: Locate = False,
    ) -> list[Prediction]:
        """Classify several images, in order. `overrides` and `roi` are one for all, or a list of one each.

        Of a frame of `images`, only the images and any facts are read. One of `overrides` has a row for each.
        """
        given, images = images, listed(images, self.manifest)
        if roi is None and self.manifest.preprocessing.needs_roi:
            raise ImageError(NO_ROI)
        sources = regions(images, roi, box_format)
        each = with_facts_in(given, each_override(overrides, len(images), self.manifest), self.manifest)
        explain = self._explaining(suggest, top_k, trust, reviewer, versus, locate, similar)
        if any(map(is_case, images)):
            cases = (
                self._of_case(one.image, one.roi, box_format if is_case(one.image) else None)
                for one in sources
            )
            return [explain(case, override[None])[0] for case, override in zip(cases, each, strict=True)]
        predictions = list[Prediction]()
        encoded = passes(sources, self.manifest.preprocessing, self.run, self.batch_size, self._cores)
        with closing(encoded):
            for outputs, windows in encoded:
                rows = each[len(predictions) : len(predictions) + len(windows)]
                predictions += explain(outputs, np.array(rows), windows)
        return predictions

    def intervene(
        self,
        prediction: Prediction | str,
        overrides: Overrides | None,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | None = None,
        reviewer: str | None = None,
        versus: Versus = None,
        similar: int = 0,
    ) -> Prediction:
        """Answer again for an earlier prediction, or its `state`, without running the encoder.

        `overrides` is the complete set: those of the earlier call don't carry over.
        """
        token = prediction.state if isinstance(prediction, Prediction) else prediction
        asked: dict[str, Any] = {"trust": trust, "reviewer": reviewer, "versus": versus, "similar": similar}
        return self.explainer.intervene(token, overrides, suggest=suggest, top_k=top_k, **asked)

    def _of_case(self, case: Any, roi: Any, box_format: BoxFormat | None) -> Outputs:
        if not (views := regions(views_of(case), roi, box_format)):
            raise ImageError("A case needs at least one image.")
        encoded = passes(views, self.manifest.preprocessing, self.run, self.batch_size, self._cores)
        return self.explainer.of_case(Outputs.joined(outputs for outputs, _ in encoded))

    def _explaining(
        self,
        suggest: int,
        top_k: int,
        trust: Trust | None,
        reviewer: str | None,
        versus: Versus,
        locate: Locate,
        similar: int,
    ) -> Callable[..., list[Prediction]]:
        self.explainer.check(trust, versus, locate, similar)
        asked: dict[str, Any] = {"trust": trust, "reviewer": reviewer, "versus": versus, "locate": locate}
        return partial(self.explainer.explain, suggest=suggest, top_k=top_k, similar=similar, **asked)
