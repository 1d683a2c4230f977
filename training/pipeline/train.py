"""From data to a run."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from gcbm_serve.bundle.artifacts import RUN
from gcbm_serve.errors import SettingsError
from gcbm_serve.options.training import TrainOptions
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.frames import is_from_frame
from training.data import SPLITS, Dataset, Ledger, PreviousRun, check_dataset
from training.data.loading.config_file import as_toml, config_file
from training.data.records.findings import Findings
from training.editing.applying import carried_over
from training.editing.measuring import measured_edit
from training.encoders.biovil import BIOVIL, load_biovil
from training.encoders.device import computing
from training.encoders.own import Transform, captured
from training.features.contact_sheet import write_contact_sheet
from training.features.survey import survey
from training.fitting.checkpoint import Checkpoints
from training.fitting.course import OnEpoch
from training.fitting.procedure import Sitting
from training.models.inputs import Inputs
from training.pipeline.calibrating import calibrated
from training.pipeline.gathering import check_other_files, encoded_anew, gather_inputs, rules_for
from training.runs.opened import open_model
from training.runs.run import (
    OWN_ENCODER,
    RECIPE_FILE,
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
from training.search.budget import Budget
from training.search.candidates import LARGE_NETWORK, SMALL_NETWORK
from training.search.judging import Resolver, judge
from training.search.pilot import safe_changes
from training.search.search import Found, find_best
from training.search.state import Search
from training.search.sufficiency import beyond_the_concepts
from training.settings.configuration import choices, given_settings, resolve_settings
from training.settings.data import holds_embeddings
from training.settings.run import Settings

_THE_RECIPE = {"model", "encoder", "embeddings", "fine_tune", "epochs", "steps"}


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
    training = plan(options.data, options.config, settings, budgeted=options.minutes is not None)
    if options.check:
        training.check()
        return None
    if options.out is None:
        raise SettingsError("Say where the run goes, with --out RUN.")
    return training.run(Path(options.out), options.force, on_epoch, options.minutes)


def plan(
    data: StrPath, config: StrPath | None, flags: Mapping[str, Any], budgeted: bool = False
) -> "Training":
    """Settle the settings. Without a `config`, they start from those of the run whose splits are kept."""
    source = Path(data).expanduser().absolute()
    previous = open_run(flags["splits_from"]) if flags.get("splits_from") else None
    chosen = _inherited(previous, source, flags, budgeted) if previous and config is None else config
    given = given_settings(chosen, **flags)
    if (named := str(given.get("encoder"))).startswith(BIOVIL):
        given["encoder"] = captured(*load_biovil(Path(named.removeprefix(BIOVIL))))
    if is_from_frame(source.parent) and not resolve_settings(given, source).data.images:
        given = given_settings(given, images=Path.cwd())
    settings = resolve_settings(given, source)
    if previous is None and settings.data.splits_from:
        previous = open_run(settings.data.splits_from)
    return Training(source, settings, previous, given)


def _inherited(previous: Run, source: Path, flags: Mapping[str, Any], budgeted: bool) -> dict[str, Any]:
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
    if "model" in previous.index.small_data_defaults:  # The data chose it, and does so again.
        del chosen["model"]
    chosen.pop("device", None)  # This may be another machine.
    if not previous.was_trained_on(source):
        data.pop("images", None)
    other_encoder = flags.get("fine_tune") or flags.get("encoder") not in (None, chosen["encoder"] or "none")
    if other_encoder or not previous.was_trained_on(source):
        chosen.pop("embeddings", None)
    search = previous.index.search
    if search and (budgeted or flags.get("encoder") not in (None, chosen["encoder"])):
        for name in search.trials[search.chosen].settings.keys() - {"encoder"}:  # They suit only its encoder.
            chosen.pop(name, None)
    if budgeted:  # What nobody chose is open to the search again.
        usual = Settings().model, Settings().encoder, SMALL_NETWORK, LARGE_NETWORK
        chosen = {name: value for name, value in chosen.items() if value not in usual}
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
    given: Mapping[str, Any]
    """What the user chose."""
    implied: Mapping[str, Any] = field(default_factory=dict)
    """What the data asks for, once it is read. The user's choices go over it."""

    @property
    def resolve(self) -> Resolver:
        return partial(resolve_settings, self.given, self.source)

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
                chosen = choices(settings, self.source, {})
                left_open = {"model", "encoder"} - self.given.keys()
                print(config_file({k: v for k, v in chosen.items() if k not in left_open}, findings), end="")

    def _check_further(self, dataset: Dataset) -> None:
        self._implied_by(dataset)
        found = survey(dataset, self.settings)
        if not self.settings.embeddings:
            notice(f"What the model will see: {write_contact_sheet(dataset, self.source, found)}")
        check_other_files(dataset, self.settings)

    def inputs(self) -> Inputs:
        with computing(self.settings.device, self.settings.precision):
            return gather_inputs(self.source, self.settings, self._previous_run())

    def run(
        self, out: Path, force: bool, on_epoch: OnEpoch | None = None, minutes: float | None = None
    ) -> RunIndex:
        folder = out.expanduser()
        RUN.check_replaceable(folder, force)
        with computing(self.settings.device, self.settings.precision), ExitStack() as stack:
            budget = Budget(self._minutes(minutes), stack)
            inputs = gather_inputs(self.source, self.settings, self._previous_run(), budget.announce)
            checkpoints = self._checkpoints(folder, inputs)
            suited = replace(self, implied=self._implied_by(inputs.dataset))
            found = suited._found(inputs, checkpoints, budget, on_epoch)
            with RUN.staged(folder, force) as staged:
                index = suited._written(staged, found, folder)
        if budget.minutes or self.settings.fine_tune:
            checkpoints.discard()
        return index

    def _implied_by(self, dataset: Dataset) -> dict[str, Any]:
        return beyond_the_concepts(
            dataset, "model" not in self.given and self.settings.model == Settings().model
        )

    def _minutes(self, asked: float | None) -> float | None:
        """None follows the data. Someone who says how to train wants that, unless they give a budget too."""
        if holds_embeddings(self.source) or self.settings.data.concepts:
            if asked:
                notice("Concepts in words have only the quick model, so there is no search.")
            return 0
        return 0 if asked is None and self.given.keys() & _THE_RECIPE else asked

    def _found(
        self, inputs: Inputs, checkpoints: Checkpoints, budget: Budget, on_epoch: OnEpoch | None
    ) -> Found:
        given = {**self.implied, **self.given}
        if self.settings.fine_tune and self.settings.augment is None:
            given["augment"] = safe_changes(inputs, self.settings.colour_jitter)
        if budget.minutes or self.settings.fine_tune:
            checkpoints.claim()
        if budget.minutes:
            search = Search(self.source, given, inputs, checkpoints, budget.began + 60 * budget.minutes)
            return find_best(search, partial(encoded_anew, inputs.dataset), budget.minutes, on_epoch)
        sitting = Sitting(checkpoints, on_epoch=on_epoch)
        judged = judge(inputs, partial(resolve_settings, given, self.source), sitting)
        return Found(judged, judged.finish(sitting))

    def _written(self, staged: Path, found: Found, folder: Path) -> RunIndex:
        settings, dataset = found.judged.settings, found.trained.inputs.dataset
        if found.record:
            recipe = choices(settings, self.source, found.judged.defaults)
            (staged / RECIPE_FILE).write_text(as_toml(recipe), encoding="utf-8")
        files = write_contents(staged, found.trained)
        index = calibrated(identified(self._index(found, files)), found, self.previous, folder)
        RUN.write_index(staged, index)
        ledger = Ledger.of(dataset, settings.learn_from_validation)
        ledger.write(staged)
        index = self._edited(index, staged, dataset)
        write_run_card(staged, index, ledger)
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

    def _checkpoints(self, folder: Path, inputs: Inputs) -> Checkpoints:
        dataset, folder = inputs.dataset, folder.resolve()
        settings = self.settings.model_dump(exclude={"device", "precision"})  # It may go on elsewhere.
        seen = inputs.encoder and (inputs.encoder.spec, inputs.encoder.preprocessing)
        described = settings, seen, dataset.paths, dataset.classes, dataset.schema
        digest = hashlib.sha256(repr(described).encode())
        if dataset.roi:
            digest.update(repr(dataset.images()).encode())
        for array in (dataset.labels, dataset.concepts, dataset.splits):
            digest.update(array.tobytes())
        return Checkpoints(folder.with_name(f"{folder.name}.checkpoint"), digest.hexdigest())

    def _index(self, found: Found, files: dict[str, str]) -> RunIndex:
        """Before it is calibrated and measured."""
        model, inputs, selection = found.trained
        dataset = inputs.dataset
        return RunIndex(
            format_version=RUN.format_version,
            **unfitted_description(model, inputs),
            created=now(),
            versions=versions("torch"),
            settings=model.settings,
            small_data_defaults={**found.judged.defaults, **self.implied},
            feature_shape=model.feature_shape,
            data=DataLocation(source=self.source, images=dataset.root.absolute()),
            split_sizes={split: len(dataset.rows(split)) for split in SPLITS},
            selection=selection,
            validation_metrics={},
            verdict=(),
            files=files,
            search=found.record,
        )
