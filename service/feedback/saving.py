"""A page's annotations on their way into the store, whichever server is behind it."""

from collections.abc import Sequence
from functools import partial

from gcbm_serve.errors import ModelMismatchError
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.state import decode_state
from service.feedback.annotation import Entry, as_said
from service.feedback.correction import Origin, by_question, check_class, correction_of
from service.feedback.store import FeedbackStore, StoredImage


def save_annotations(
    store: FeedbackStore,
    explainer: Explainer,
    origin: Origin,
    reviewer: str | None,
    entries: Sequence[Entry],
    state: str | None,
    image: StoredImage | None,
) -> None:
    """Answers must fit the model, unless `state` shows that they were given under another."""
    model = explainer.manifest
    try:
        if state is not None:
            decode_state(state, model.model_id, model.state_size)
    except ModelMismatchError:
        state = None
    else:
        for one in entries:
            if one.kind == "answer" and one.value is not None:
                said = as_said({one.topic: one.value})
                check_class(said, model.classes)
                parse_overrides(said.overrides, model)
                by_question(said.points, model)
    answering = partial(correction_of, state=state, explainer=explainer)
    store.annotate(origin, reviewer, entries, model, lambda said, trust: answering(said, trust=trust), image)
