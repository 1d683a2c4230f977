"""What a search tried, as its run records it."""

from pydantic import JsonValue

from gcbm_serve.records.record import Record


class Trial(Record):
    title: str
    settings: dict[str, JsonValue]
    """Where it differs from the quick model."""
    seconds: float
    operations: float
    """Of its encoder, for one image, in billions."""
    loss: float
    """Like the next two, it is of held-out answers that chose the model, and no figure to report."""
    accuracy: float
    concept_f1: float | None


class SearchRecord(Record):
    minutes: float
    trials: tuple[Trial, ...]
    """The quick model is first."""
    chosen: int
    images: int
    """That all were compared on."""
    optimism: float
    """The accuracy that the choice owes to luck with those images, by the bootstrap."""
    interrupted: bool

    def lines(self) -> list[str]:
        return [f"Compared on {self.images:,} held-out images, where the lower loss is better:"] + [
            f"{'*' if at == self.chosen else ' '} {one.title}: loss {one.loss:.3f}, "
            f"{one.operations:.2g} billion operations, {one.seconds:,.0f} s"
            for at, one in enumerate(self.trials)
        ]
