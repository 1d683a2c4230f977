"""The model card, which goes with a run into its bundles."""

from gcbm_serve.bundle.artifacts import CARD_FILE
from gcbm_serve.bundle.card import RESULTS, as_text, markdown_table, results
from training.runs.run import Run, RunIndex

_SPLITS = "{train:,} to train, {val:,} to select the epoch and calibrate, {test:,} to test"
_GENERAL_LIMIT = (
    "It names one of its classes for any image, even one that shows none of them. "
    "`needs_review` marks an image of another kind, but may miss an unknown class of the same kind."
)


def card_of(run: Run) -> str:
    """The run's own card, which its maker may have edited."""
    card = run.folder / CARD_FILE
    return card.read_text(encoding="utf-8", errors="replace") if card.is_file() else model_card(run.index)


def model_card(index: RunIndex) -> str:
    card = index.settings.card
    encoder = f"`{index.encoder.name}` at `{index.encoder.revision}`" if index.encoder else "not named"
    if index.encoder and index.encoder.is_local:
        encoder = f"a local model, `{index.encoder.revision}`"
    facts = {
        "Model": f"`{index.model}`",
        "Encoder": f"{encoder}, {'fine-tuned' if index.settings.fine_tune else 'frozen'}",
        "Classes": f"{len(index.classes)}: {_some(index.classes)}",
        "Concepts": f"{len(index.concepts)}: {_some(index.concepts)}",
        "Images": _SPLITS.format(**index.split_sizes),
        "Seed": str(index.settings.seed),
    }
    sections = {
        "Model": markdown_table(("Part", "Is"), facts),
        RESULTS: results(index) if index.metrics else None,
        "Data": card.credit,
        "Terms": card.terms,
        "Limits": "\n".join(f"- {limit}" for limit in (*card.limits, _GENERAL_LIMIT)),
    }
    parts = [f"# {card.title or 'Concept bottleneck model'}", card.summary]
    parts += [f"## {heading}\n\n{text.strip()}" for heading, text in sections.items() if text]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _some(names: tuple[str, ...], most: int = 6) -> str:
    return ", ".join(map(as_text, names[:most])) + (", ..." if len(names) > most else "")
