"""From the job that an earlier release stored to today's. Nothing else knows of earlier formats.

`upgrade` fills in a record, and `upgrade_inputs` its items. A digest can be translated only when what it was
taken of is at hand, so `recognised` does that for the command that goes on with the job.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from gcbm_serve.batch.inputs.items import SCHEMA, digest_of
from gcbm_serve.batch.store.record import FORMAT_VERSION, JobRecord
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.system.terminal import notice

_UNHASHED = ("provenance", "metrics", "fidelity", "baseline", "trust", "weighing")
_PACKAGED = {
    "birds": "6d82a02066ce88e3deaf3cb4722ebea7587001fe424b6cd121925b377da0a165",
    "blood-cells": "457fff1472f469e541e6e441cbaf2f9b1b15be1ef4c399a5544ee45d6194ff23",
    "blood-cells-located": "488b984e643415b6b4d4095781bda104d251029376ea898c71f98b3e28ee57a1",
}
"""Today's digest of each packaged model as formats 1 and 2 had it. Its cached bundle may be long gone."""


def upgrade(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 took every override at its word."""
    return fields | {"trust": 1.0, "weighing_digest": None} if fields["format_version"] == 1 else fields


def upgrade_inputs(table: pa.Table) -> pa.Table:
    """The items of format 1 have no decision and no region, and those up to format 3 no reviewer."""
    return pa.concat_tables([SCHEMA.empty_table(), table], promote_options="default")


def recognised(
    stored: JobRecord,
    wanted: JobRecord,
    bundle: Bundle,
    answers: Iterable[Sequence[str | None]] | None,
    goes_on: bool,
) -> JobRecord:
    """`stored` with the `wanted` digests, wherever its release would have found its own in this command.

    That release may have left out some of people's answers: the classes among the table's `answers`, or all
    those of the kept states. Only a job that `goes_on` with its stored items is the same job without them.
    """
    if stored.format_version == FORMAT_VERSION:
        return stored
    same: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if stored.bundle_digest == _manifest_digest(bundle):
        same["bundle_digest"] = wanted.bundle_digest
    elif stored.bundle in _PACKAGED and stored.format_version < 3:
        same["bundle_digest"] = _PACKAGED[stored.bundle]
    if answers is not None and stored.format_version == 1:
        answers = ((path, overrides) for path, overrides, *_ in answers if overrides)
    its_digest = None if answers is None else digest_of(answer[:3] for answer in answers)
    is_same = stored.overrides_digest in (its_digest, wanted.overrides_digest)
    if goes_on and is_same and wanted.overrides_digest:
        notice(
            "This job is from a release that weighed people's answers otherwise, or left out some of them. "
            "Its finished rows stay as they are. --incremental brings them up to date."
        )
        same |= {"overrides_digest": wanted.overrides_digest, "weighing_digest": wanted.weighing_digest}
        if stored.overrides_digest is None:
            same["trust"] = wanted.trust
    return stored.model_copy(update=same)


def _manifest_digest(bundle: Bundle) -> str:
    """Formats 1 and 2 knew a bundle by its manifest's text, as it would be without a weighing."""
    fields = json.loads((bundle.folder / BUNDLE.index_file).read_bytes())
    fields["files"] |= fields.pop("plain_files", {})
    fields["format_version"] = 1
    return digest_of([{name: value for name, value in fields.items() if name not in _UNHASHED}])
