"""From data to a run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.bundle.artifacts import CARD_FILE, RUN
from gcbm_serve.errors import SettingsError
from gcbm_serve.records.calibration import UNCALIBRATED, Assessor
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.places import Places
from gcbm_serve.records.trust import Weighing
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from training.calibration.calibrate import Answered, calibrate
from training.calibration.fit import Goals
from training.calibration.goals import with_reviewers_of
from training.calibration.novelty import blank_frames
from training.data import SPLITS, PreviousRun, check_dataset
from training.data.loading.config_file import config_file
from training.data.records.findings import Findings
from training.encoders import grid_of
from training.encoders.device import computing
from training.features.encoding import encode_pixels
from training.features.places import taught_questions
from training.features.survey import survey
from training.fitting.checkpoint import Checkpoint
from training.fitting.examples import Rows, in_batches
from training.fitting.inputs import Inputs, gather_inputs
from training.fitting.procedure import Trained
from training.metrics.summary import summarise
from training.metrics.verdict import verdict
from training.models.inference import TorchHead
from training.models.located import Located
from training.pipeline.small_data import Suited, train_suited
from training.runs.card import model_card
from training.runs.run import (
    DataLocation,
    Run,
    RunIndex,
    identified,
    list_edges,
    now,
    open_run,
    versions,
    write_contents,
)
from training.settings.configuration import Resolver, choices, resolver
from training.settings.data import holds_embeddings
from training.settings.run import Settings


def train(
    data: StrPath,
    out: StrPath,
    config: StrPath | None = None,
    force: bool = False,
    check: bool = False,
    **settings: Any,
) -> Path:
    """See `gcbm_serve.train`."""
    training, folder = plan(data, config, settings), Path(out).expanduser()
    if check:
        training.check()
    else:
        training.run(folder, force)
    return folder


def plan(data: StrPath, config: StrPath | None, flags: Mapping[str, Any]) -> "Training":
    """Settle the settings. Without a `config`, they start from those of the run whose splits are kept."""
    source = Path(data).expanduser().absolute()
    if config is None and flags.get("splits_from"):
        earlier = open_run(flags["splits_from"])
        resolve = resolver(_inherited(earlier, source, flags), source, flags)
        return Training(source, resolve({}), earlier, resolve)
    resolve = resolver(config, source, flags)
    settings = resolve({})
    splits_from = settings.data.splits_from
    return Training(source, settings, open_run(splits_from) if splits_from else None, resolve)


def _inherited(earlier: Run, source: Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier run's choices, less those that can't hold for this one."""
    chosen = choices(earlier.index.settings, source, earlier.index.suited)
    if not earlier.index.verdict:  # It is from a release that had no such choice to make.
        chosen.pop("balance", None)
    data = chosen.setdefault("data", {})
    for spent in ("add", "splits_from"):  # Its corrections come from the run itself.
        data.pop(spent, None)
    chosen.pop("device", None)  # This may be another machine.
    if not earlier.was_trained_on(source):
        data.pop("images", None)
    other_encoder = flags.get("fine_tune") or flags.get("encoder") not in (None, chosen["encoder"] or "none")
    if other_encoder or not earlier.was_trained_on(source):
        chosen.pop("embeddings", None)
    if flags.get("steps"):
        chosen.pop("epochs", None)
    if kept := [name for name, value in chosen.items() if value and flags.get(name) is None]:
        notice(f"Settings kept from {earlier.folder}: {', '.join(kept)}")
    return chosen


def _places(trained: Trained) -> Places | None:
    if not isinstance(trained.model.layer, Located):
        return None
    return Places(grid=grid_of(trained.feature_shape), taught=taught_questions(trained.examples.dataset))


@dataclass(frozen=True)
class Training:
    source: Path
    settings: Settings
    earlier: Run | None
    """The run of `--splits-from`."""
    resolve: Resolver

    def check(self) -> None:
        """Report every problem, then print a config. Raises `DataError` if training would stop."""
        if holds_embeddings(self.source):
            raise SettingsError(
                f"--check is for images and tables. {self.source.name} is checked as training starts."
            )
        data, seed, need_images = self.settings.data, self.settings.seed, self.settings.embeddings is None
        findings, images = (
            Findings(),
            partial(survey, settings=self.settings, from_embeddings=not need_images),
        )
        try:
            check_dataset(
                self.source,
                data,
                seed,
                findings,
                images,
                need_images=need_images,
                previous_run=self._previous_run(),
            )
        finally:
            if findings.notes:  # Once the data is read, the config helps most where something is wrong.
                print(config_file(choices(self.settings, self.source), findings), end="")

    def inputs(self) -> Inputs:
        with computing(self.settings.device, self.settings.precision):
            return gather_inputs(self.source, self.settings, self._previous_run())

    def run(self, out: Path, force: bool) -> RunIndex:
        RUN.check_replaceable(out.expanduser(), force)
        with computing(self.settings.device, self.settings.precision):
            return self._run(out.expanduser(), force)

    def _run(self, folder: Path, force: bool) -> RunIndex:
        inputs = self.inputs()
        checkpoint = self._checkpoint(folder, inputs) if self.settings.fine_tune else None
        suited = train_suited(inputs, self.resolve, checkpoint)
        examples = suited.trained.examples
        dataset = replace(examples.dataset, splits=inputs.dataset.splits)
        with RUN.staged(folder, force) as staged:
            files = write_contents(staged, suited.trained.model, examples.tuned, dataset)
            inputs = replace(inputs, dataset=dataset)
            index = identified(self._measured(self._index(suited, inputs, files), suited, inputs))
            RUN.write_index(staged, index)
            (staged / CARD_FILE).write_text(model_card(index), encoding="utf-8")
        if checkpoint:
            checkpoint.path.unlink()
        return index

    def _previous_run(self) -> PreviousRun | None:
        return self.earlier.previous_run() if self.earlier else None

    def _checkpoint(self, folder: Path, inputs: Inputs) -> Checkpoint:
        dataset, folder = inputs.dataset, folder.resolve()
        settings = self.settings.model_dump(exclude={"device", "precision"})  # It may go on elsewhere.
        seen = inputs.spec, inputs.encoder and inputs.encoder.preprocessing
        digest = hashlib.sha256(
            repr((settings, seen, dataset.paths, dataset.classes, dataset.schema)).encode()
        )
        if dataset.roi:
            digest.update(repr(dataset.images()).encode())
        for array in (dataset.labels, dataset.concepts, dataset.splits):
            digest.update(array.tobytes())
        return Checkpoint(folder.with_name(f"{folder.name}.checkpoint"), digest.hexdigest())

    def _index(self, suited: Suited, inputs: Inputs, files: dict[str, str]) -> RunIndex:
        """Before it is calibrated and measured."""
        trained, dataset, encoder = suited.trained, inputs.dataset, inputs.encoder
        return RunIndex(
            format_version=RUN.format_version,
            model_id="",
            model=self.settings.model,
            classes=dataset.classes,
            concepts=dataset.schema.concepts,
            groups=dataset.schema.groups,
            concept_kind=trained.model.scale.kind,
            edges=list_edges(trained.model, dataset.schema),
            encoder=inputs.spec,
            preprocessing=encoder.preprocessing if encoder else None,
            state_size=trained.model.layer.state_size,
            calibration=UNCALIBRATED,
            baseline=(),
            weighing=Weighing.flat(len(dataset.classes), dataset.schema),
            weighs=False,
            trust=1,
            places=_places(trained),
            created=now(),
            versions=versions("torch"),
            settings=suited.settings,
            suited=suited.defaults,
            feature_shape=trained.feature_shape,
            data=DataLocation(source=self.source, images=dataset.root.absolute()),
            split_sizes={split: len(dataset.rows(split)) for split in SPLITS},
            selection=trained.selection,
            validation_metrics={},
            verdict=(),
            files=files,
        )

    def _measured(self, index: RunIndex, suited: Suited, inputs: Inputs) -> RunIndex:
        """Calibrated on the validation images, or on out-of-fold answers, and measured on the test split."""
        trained, dataset, encoder = suited.trained, inputs.dataset, inputs.encoder
        head = TorchHead(trained.model)

        def answer(rows: Rows) -> Outputs:
            features = trained.examples.features(in_batches(rows, self.settings.batch_size))
            return head(trained.model.states(features).cpu().numpy())

        def answered(rows: Rows) -> Answered:
            return Answered(dataset.take(rows), lambda some: answer(rows[some]))

        def blanks() -> Floats | None:
            if encoder is None:
                return None
            frames = blank_frames(encoder.preprocessing.size)
            return head.states(encode_pixels(frames, encoder, grid_of(trained.feature_shape)))

        train, val, test = map(dataset.rows, SPLITS)
        if suited.out_of_fold:
            val = np.flatnonzero(dataset.splits != "test")
            validation = replace(suited.out_of_fold, state=answer(val).state)
        else:
            validation = answer(val)
        tested, goals = answer(test) if len(test) else None, Goals()
        if self.earlier:
            index = with_reviewers_of(self.earlier.index, index)
            goals = Goals.of(self.earlier.index.calibration).among(dataset.classes)
        index = calibrate(
            index,
            validation,
            dataset.take(val),
            goals,
            answered(train),
            blanks=blanks,
            out_of_fold=bool(suited.out_of_fold),
            spare=Answered(dataset.take(test), tested.take) if tested else None,
        )
        # A small test split says little by itself, and the out-of-fold answers are as honest.
        judged = [(validation, val, "out-of-fold")] if suited.out_of_fold else []
        judged += [(tested, test, "test")] if tested else []
        answers, rows, kinds = zip(*judged or [(validation, val, "validation")], strict=True)
        joined, judged_on = Outputs.joined(answers), dataset.take(np.concatenate(rows))
        calibration = index.calibration
        measures = {
            "metrics": summarise(tested, dataset.take(test), calibration) if tested else {},
            "validation_metrics": summarise(validation, dataset.take(val), calibration),
            "verdict": verdict(
                Assessor(calibration)(joined),
                joined.concept_probs,
                judged_on,
                calibration,
                " and ".join(kinds),
            ),
        }
        return index.model_copy(update=measures)
