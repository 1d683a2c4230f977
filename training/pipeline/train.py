"""From data to a run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from gcbm_serve.bundle.artifacts import RUN
from gcbm_serve.errors import SettingsError
from gcbm_serve.options.training import TrainOptions
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.frames import is_from_frame
from training.calibration.calibrate import Answered, calibrate
from training.calibration.figures import measured
from training.calibration.fit import Goals
from training.calibration.goals import inheriting, with_reviewers_of
from training.calibration.novelty import blank_frames
from training.data import SPLITS, Dataset, Ledger, PreviousRun, check_dataset
from training.data.loading.config_file import config_file
from training.data.records.findings import Findings
from training.editing.applying import carried_over
from training.editing.measuring import measured_edit
from training.encoders import grid_of
from training.encoders.device import computing
from training.encoders.own import Transform, captured
from training.features.batches import Rows
from training.features.contact_sheet import write_contact_sheet
from training.features.encoding import encode_pixels
from training.features.survey import survey
from training.fitting.checkpoint import Checkpoint
from training.fitting.loop import OnEpoch
from training.fitting.rarity import preferences
from training.metrics.summary import summarise
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.pipeline.gathering import check_other_files, gather_inputs, rules_for
from training.pipeline.small_data import Resolver, SmallDataChoice, choose_and_train
from training.runs.opened import open_model
from training.runs.run import (
    OWN_ENCODER,
    DataLocation,
    Run,
    RunIndex,
    identified,
    now,
    open_run,
    unfitted_description,
    versions,
    write_contents,
    write_run_card,
)
from training.settings.configuration import choices, resolve_settings
from training.settings.data import holds_embeddings
from training.settings.run import Settings


def train(
    options: TrainOptions,
    transform: Transform | None = None,
    on_epoch: OnEpoch | None = None,
    /,
    **settings: Any,
) -> RunIndex | None:
    """Write a run, with `settings` over the config. With `check`, only examine the data."""
    if isinstance(module := settings.get("encoder"), nn.Module):
        settings["encoder"] = captured(module, transform)
    elif transform:
        raise SettingsError("preprocessing goes with your own torch.nn.Module as the encoder.")
    training = plan(options.data, options.config, settings)
    if options.check:
        training.check()
        return None
    if options.out is None:
        raise SettingsError("Say where the run goes, with --out RUN.")
    return training.run(Path(options.out), options.force, on_epoch)


def plan(data: StrPath, config: StrPath | None, flags: Mapping[str, Any]) -> "Training":
    """Settle the settings. Without a `config`, they start from those of the run whose splits are kept."""
    source = Path(data).expanduser().absolute()
    previous = open_run(flags["splits_from"]) if flags.get("splits_from") else None
    chosen = _inherited(previous, source, flags) if previous and config is None else config
    resolve: Resolver = partial(resolve_settings, chosen, source, **flags)
    if is_from_frame(source.parent) and not resolve({}).data.images:
        resolve = partial(resolve_settings, chosen, source, **{**flags, "images": Path.cwd()})
    settings = resolve({})
    if previous is None and settings.data.splits_from:
        previous = open_run(settings.data.splits_from)
    return Training(source, settings, previous, resolve)


def _inherited(previous: Run, source: Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The previous run's choices, less those that can't hold for this one."""
    chosen = choices(previous.index.settings, source, previous.index.small_data_defaults)
    data = chosen.setdefault("data", {})
    for spent in ("add", "splits_from"):  # Its corrections come from the run itself.
        data.pop(spent, None)
    for flag in ("ordered_columns", "fact_columns"):  # Other cuts would make other concepts.
        cuts = {g.name: f"{g.name}={','.join(map(str, g.cuts))}" for g in previous.index.groups if g.cuts}
        data |= (
            {flag: [cuts.get(Names(cuts).find(name) or "", name) for name in data[flag]]}
            if flag in data
            else {}
        )
    if (previous.folder / OWN_ENCODER).is_dir():
        chosen["encoder"] = f"torch:{previous.folder.resolve() / OWN_ENCODER}"
    chosen.pop("device", None)  # This may be another machine.
    if not previous.was_trained_on(source):
        data.pop("images", None)
    other_encoder = flags.get("fine_tune") or flags.get("encoder") not in (None, chosen["encoder"] or "none")
    if other_encoder or not previous.was_trained_on(source):
        chosen.pop("embeddings", None)
    if flags.get("steps"):
        chosen.pop("epochs", None)
    if kept := [name for name, value in chosen.items() if value and flags.get(name) is None]:
        notice(f"Settings kept from {previous.folder}: {', '.join(kept)}")
    return chosen


@dataclass(frozen=True)
class Training:
    source: Path
    settings: Settings
    previous: Run | None
    """The run of `--splits-from`."""
    resolve: Resolver

    def check(self) -> None:
        """Report every problem, then print a config. Raises `DataError` if training would stop."""
        if holds_embeddings(self.source):
            raise SettingsError(
                f"--check is for images and tables. {self.source.name} is checked as training starts."
            )
        settings, findings = self.settings, Findings()
        try:
            check_dataset(
                self.source,
                settings.data,
                settings.seed,
                findings,
                self._check_further,
                need_images=settings.embeddings is None,
                previous_run=self._previous_run(),
            )
        finally:
            if findings.notes:  # Once the data is read, the config helps most where something is wrong.
                print(config_file(choices(settings, self.source, {}), findings), end="")

    def _check_further(self, dataset: Dataset) -> None:
        found = survey(dataset, self.settings)
        if not self.settings.embeddings:
            notice(f"What the model will see: {write_contact_sheet(dataset, self.source, found)}")
        check_other_files(dataset, self.settings)

    def inputs(self) -> Inputs:
        with computing(self.settings.device, self.settings.precision):
            return gather_inputs(self.source, self.settings, self._previous_run())

    def run(self, out: Path, force: bool, on_epoch: OnEpoch | None = None) -> RunIndex:
        folder = out.expanduser()
        RUN.check_replaceable(folder, force)
        inputs = self.inputs()
        checkpoint = self._checkpoint(folder, inputs) if self.settings.fine_tune else None
        with computing(self.settings.device, self.settings.precision):
            choice = choose_and_train(inputs, self.resolve, checkpoint, on_epoch)
            with RUN.staged(folder, force) as staged:
                files = write_contents(staged, choice.trained)
                index = self._measured(identified(self._index(choice, files)), choice, folder)
                RUN.write_index(staged, index)
                ledger = Ledger.of(choice.trained.inputs.dataset, index.settings.learn_from_validation)
                ledger.write(staged)
                index = self._edited(index, staged, choice.trained.inputs.dataset)
                write_run_card(staged, index, ledger)
        if checkpoint:
            checkpoint.path.unlink()
        return index

    def _edited(self, index: RunIndex, folder: Path, dataset: Dataset) -> RunIndex:
        """By `--rules`, and then by what `gcbm edit` taught the previous run."""
        if rules := rules_for(dataset, self.settings):
            RUN.write_index(folder, index := measured_edit(index, open_model(folder), rules)[0])
        if self.previous:
            earlier = self.previous.index
            if any(lessons := carried_over(earlier, index, first_edit=bool(earlier.settings.rules))):
                RUN.write_index(folder, index := measured_edit(index, open_model(folder), *lessons)[0])
        return index

    def _previous_run(self) -> PreviousRun | None:
        return self.previous.previous_run() if self.previous else None

    def _checkpoint(self, folder: Path, inputs: Inputs) -> Checkpoint:
        dataset, folder = inputs.dataset, folder.resolve()
        settings = self.settings.model_dump(exclude={"device", "precision"})  # It may go on elsewhere.
        seen = inputs.encoder and (inputs.encoder.spec, inputs.encoder.preprocessing)
        described = settings, seen, dataset.paths, dataset.classes, dataset.schema
        digest = hashlib.sha256(repr(described).encode())
        if dataset.roi:
            digest.update(repr(dataset.images()).encode())
        for array in (dataset.labels, dataset.concepts, dataset.splits):
            digest.update(array.tobytes())
        return Checkpoint(folder.with_name(f"{folder.name}.checkpoint"), digest.hexdigest())

    def _index(self, choice: SmallDataChoice, files: dict[str, str]) -> RunIndex:
        """Before it is calibrated and measured."""
        model, inputs, selection = choice.trained
        dataset = inputs.dataset
        return RunIndex(
            format_version=RUN.format_version,
            **unfitted_description(model, inputs),
            created=now(),
            versions=versions("torch"),
            settings=model.settings,
            small_data_defaults=choice.defaults,
            feature_shape=model.feature_shape,
            data=DataLocation(source=self.source, images=dataset.root.absolute()),
            split_sizes={split: len(dataset.rows(split)) for split in SPLITS},
            selection=selection,
            validation_metrics={},
            verdict=(),
            files=files,
        )

    def _measured(self, index: RunIndex, choice: SmallDataChoice, folder: Path) -> RunIndex:
        """Calibrated on the validation images, or on out-of-fold answers, and measured on the test split."""
        model, inputs, _ = choice.trained
        dataset, encoder, head = inputs.dataset, inputs.encoder, TorchHead(model)
        answer = partial(head.answers, inputs)

        def answered(rows: Rows) -> Answered:
            return Answered(dataset.take(rows), lambda some: answer(rows[some]))

        def blanks() -> Floats | None:
            if encoder is None:
                return None
            frames = blank_frames(encoder.preprocessing.size)
            return head.states(encode_pixels(frames, encoder, grid_of(model.feature_shape)))

        train, val, test = map(dataset.rows, SPLITS)
        if choice.out_of_fold:
            val = np.flatnonzero(dataset.splits != "test")
            validation = replace(choice.out_of_fold, state=answer(val).state)
        else:
            validation = answer(val)
        tested, goals = answer(test) if len(test) else None, Goals()
        if self.previous:
            index = with_reviewers_of(self.previous.index, index)
            goals = Goals.of(self.previous.index.calibration).among(dataset.classes)
        preferred = preferences(
            dataset.take(train), model.settings.balance, validation.class_logits, dataset.labels[val]
        )
        index = calibrate(
            index,
            validation,
            dataset.take(val),
            replace(goals, preferences=preferred),
            answered(train),
            blanks=blanks,
            out_of_fold=bool(choice.out_of_fold),
            spare=Answered(dataset.take(test), tested.take) if tested else None,
            settings=model.settings,
        )
        index = inheriting(index, RUN, folder)
        validated = summarise(validation, dataset.take(val), index.calibration)
        index = index.model_copy(update={"validation_metrics": validated})
        return measured(index, tested, dataset.take(test), model.settings.card.subgroups) if tested else index
