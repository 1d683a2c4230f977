"""A search as it stands: the time that is left, what has been tried, and the best so far."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from gcbm_serve.system.storage import write_text
from gcbm_serve.system.terminal import notice
from training.features.survey import Survey, survey
from training.fitting.checkpoint import Checkpoints
from training.models.inputs import Inputs
from training.search.judging import Judged, Resolver
from training.settings.configuration import merged, resolve_settings
from training.settings.families import family_of
from training.settings.run import Settings

_JOURNAL = "search.json"


class Proposal(NamedTuple):
    title: str
    settings: dict[str, Any]
    """The user's go over them."""

    def further(self, how: str, **settings: Any) -> "Proposal":
        return Proposal(f"{self.title}, {how}", self.settings | settings)


class Tried(NamedTuple):
    proposal: Proposal
    judged: Judged
    operations: float
    seconds: float


@dataclass
class Search:
    source: Path
    given: Mapping[str, Any]
    """The user's settings."""
    inputs: Inputs
    """The quick model's."""
    checkpoints: Checkpoints
    deadline: float
    trials: list[Tried] = field(default_factory=list)
    chosen: int = 0

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def quick(self) -> Settings:
        return self.trials[0].judged.settings

    @property
    def best(self) -> Tried:
        return self.trials[self.chosen]

    @property
    def can_fine_tune(self) -> bool:
        quick = self.quick
        is_ruled_out = self.given.get("fine_tune") is False or family_of(quick.model).label_free
        return not (is_ruled_out or quick.data.has_cases)

    def fixes(self, setting: str) -> bool:
        return setting in self._binding

    def resolver(self, proposal: Proposal) -> Resolver:
        chosen = merged(self._binding, under=proposal.settings) if proposal.settings else self.given
        return partial(resolve_settings, chosen, self.source)

    def survey(self, settings: Settings) -> Survey:
        return self._survey.for_other(settings)

    def knows(self, name: str) -> bool:
        return name in self._journal()

    def remembered(self, name: str, find: Callable[[], Any]) -> Any:
        """What goes by the clock is found once, so that a killed search goes on with the same networks."""
        if not self.knows(name):
            found = find()
            write_text(self.checkpoints.file(_JOURNAL), json.dumps(self._journal() | {name: found}))
        return self._journal()[name]

    def pass_over(self, what: str, why: str) -> None:
        notice(f"Not trying {what}: {why.rstrip('.')}.")

    @property
    def _binding(self) -> dict[str, Any]:
        """Embeddings, and the encoder that made them, are for the quick model alone."""
        spent = ("embeddings", "encoder") if self.given.get("embeddings") else ()
        return {name: value for name, value in self.given.items() if name not in spent}

    @cached_property
    def _survey(self) -> Survey:
        if self.inputs.encoder and not self.quick.embeddings:
            return Survey(self.quick, self.inputs.encoder.preprocessing.windows, None)
        return survey(self.inputs.dataset, self.quick.model_copy(update={"embeddings": None}))

    def _journal(self) -> dict[str, Any]:
        file = self.checkpoints.folder / _JOURNAL
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
