"""`--splits-from`: what an earlier run settled about the data."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gcbm_serve.system.storage import sha256_if_any
from training.data.records.dataset import SPLITS, AddedLabel
from training.data.records.findings import Findings, count, some
from training.data.records.listing import LEFT_OUT, Listing
from training.data.splitting.duplicates import identical_files
from training.data.splitting.ledger import Ledger
from training.data.splitting.splits import units


@dataclass(frozen=True)
class PreviousRun:
    run: Path
    root: Path
    """What the run's image paths were relative to."""
    ledger: Ledger
    corrections: Sequence[AddedLabel]
    classes: Sequence[str] = ()
    """Corrections may name them, though the data doesn't: an edit may have added them."""

    def assign_splits(self, listing: Listing, ties: Iterable[Sequence[int]], findings: Findings) -> list[str]:
        """Each of the run's images keeps its split. A new one never joins the test split, nor leaks it."""
        # A path that the data listed in two splits counts as test.
        split_of = {path: split for split in SPLITS for path in self.ledger.paths(split)}
        splits = [split_of.get(name, "") for name in self._names_in_run(listing)]
        splits = [
            LEFT_OUT if e.split == LEFT_OUT else s for e, s in zip(listing.entries, splits, strict=True)
        ]
        missing = self.missing_tests(listing)
        if not any(splits):
            findings.blockers.append(
                f"None of these images is one of {self.run}'s, such as {self.ledger.paths('train')[0]}. "
                "Give the data that it was trained on, or leave out --splits-from."
            )
        elif missing:
            findings.warnings.append(
                f"The data lacks {count(len(missing), 'test image')} of {self.run}: {some(missing, 3)}."
            )
            # They may be here under new names.
            ties = [*ties, *identical_files(listing.root, listing.paths + missing)]
        stated = [*(entry.split for entry in listing.entries), *["test"] * len(missing)]
        splits += ["test"] * len(missing)
        for unit in units(len(splits), ties):
            homes = {splits[row] or stated[row] for row in unit}
            home = next((split for split in ("test", "train", "val") if split in homes), "train")
            for row in unit:
                splits[row] = splits[row] or (LEFT_OUT if home == "test" else home)
        moved = zip(listing.entries, splits, strict=False)
        if left_out := [entry.path for entry, split in moved if split == LEFT_OUT != entry.split]:
            findings.notes.append(
                f"Left out {count(len(left_out), 'new image')}, marked as test or tied to a test image, "
                f"as the test split stays that of {self.run}: {some(left_out, 3)}"
            )
        return splits[: len(listing.entries)]

    def missing_tests(self, listing: Listing) -> list[str]:
        """The run's test images that the listing doesn't name."""
        found = set(self._names_in_run(listing))
        return [listing.name_of(self.root / path) for path in self.ledger.paths("test") if path not in found]

    def corrections_for(self, listing: Listing, findings: Findings) -> dict[str, AddedLabel]:
        """The run's corrections by their origins, with each image named as `listing` would."""
        listed = dict(zip(self._names_in_run(listing), listing.paths, strict=True))
        kept: dict[str, AddedLabel] = {}
        replaced: dict[str, str] = {}
        for number, one in enumerate(self.corrections, 1):
            paths = [listed[one.path]] if one.path in listed else self._moved_or_not(one.path, listing)
            hashes = {path: sha256 for path in paths if (sha256 := sha256_if_any(listing.root / path))}
            same = [path for path, sha256 in hashes.items() if one.sha256 in (None, sha256)]
            if hashes and not same:
                replaced |= hashes
            else:  # The image check reports a file that is gone, where images are needed.
                path = same[0] if same else paths[-1]
                kept[f"{self.run}'s corrections, row {number}"] = one.model_copy(update={"path": path})
        if replaced:
            findings.warnings.append(
                f"Left out {self.run}'s corrections of {count(len(replaced), 'image')}, "
                f"as other pictures now have their names: {some(list(replaced), 3)}"
            )
        return kept

    def _moved_or_not(self, path: str, listing: Listing) -> list[str]:
        """Where a file is if it has moved with the data, in its folder or beside it, and where it was."""
        before = self.root / path
        try:
            moved = os.path.normpath(listing.root.absolute() / os.path.relpath(before, self.root))
        except ValueError:  # On another drive.
            return [listing.name_of(before)]
        return [listing.name_of(Path(moved)), listing.name_of(before)]

    def _names_in_run(self, listing: Listing) -> list[str]:
        """What the run called each entry: the same, unless the file is reached another way or renamed."""
        known = [one for one in self.ledger.images if one.path]
        paths = {one.path for one in known} | {one.path for one in self.corrections}
        if paths.issuperset(listing.paths):
            return listing.paths
        by_file = {os.path.realpath(self.root / path): path for path in paths}
        names = {
            path: path if path in paths else by_file.get(os.path.realpath(listing.root / path), "")
            for path in listing.paths
        }
        gone = paths.difference(names.values())
        by_content = {one.sha256: one.path for one in known if one.path in gone and one.sha256}
        for path in names if by_content else ():
            names[path] = names[path] or by_content.pop(sha256_if_any(listing.root / path) or "", "")
        return [names[path] or path for path in listing.paths]
