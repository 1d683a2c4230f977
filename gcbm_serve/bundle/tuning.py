"""What `gcbm tune` records in a manifest: the plans that it tried, and the one that it chose."""

from pydantic import Field, PositiveInt

from gcbm_serve.records.record import Record

FIRST_STAGE = "first_stage"
"""The folder, in a bundle, of the graphs that are tried first."""


class Stage(Record):
    """How one graph reads `pixels`: it takes the central `window`, and resizes that to `size`.

    Both are widths. Where `pixels` is not square, the heights are in proportion.
    """

    size: int
    window: int
    precision: str
    student: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The pretrained network, perhaps the encoder itself, that was taught to stand in for the encoder."""

    def __str__(self) -> str:
        side = self.size if self.size == self.window else f"{self.window} to {self.size}"
        return f"{'student, ' if self.student else ''}{side} px, {self.precision}"


class Cascade(Record):
    """An image goes on from the `first` stage if its likeliest class gets less than `threshold`."""

    first: Stage
    threshold: float
    """A probability, from the graph's own logits: calibration doesn't move it."""
    sent_on: float
    """The share of the judged images that went on."""


class Difference(Record):
    """A measure against the original's on the same images, in points, with its 90% interval."""

    points: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.points:+.2f} ({self.low:+.2f}, {self.high:+.2f})"


class Differences(Record):
    classes: Difference
    concepts: Difference
    corrected: Difference
    """The classes again, once a quarter of each image's concept groups is corrected."""
    fallible: Difference | None = None
    """The same when a tenth of those answers are wrong, at the model's own trust."""


class Plan(Record):
    """One way to answer, and how it did."""

    main: Stage
    """`model.onnx`"""
    cascade: Cascade | None = None
    cost: float
    """The mean time of an image, as a share of the plain export's."""
    slowest: float
    """The same for an image that takes the longest way."""
    differences: Differences
    passed: bool
    """Whether it answers well enough. `Tuning.is_in_time` says whether it is fast enough."""
    images: int | None = None
    """How many it was judged on. A student is judged only on those that it never saw."""
    novel_kept: float | None = None
    """For a student: of the strange frames that the original marks as novel, the share that it does."""
    confirmation: Differences | None = None
    """On images that the search never had. Only a plan that was about to be chosen has one."""

    @property
    def first(self) -> Stage:
        """The stage that every image goes through."""
        return self.cascade.first if self.cascade else self.main

    def __str__(self) -> str:
        return f"{self.first}, {self.cascade.sent_on:.0%} sent on" if self.cascade else str(self.main)


class Tuning(Record):
    chosen: Plan
    tried: tuple[Plan, ...]
    """The plain export comes first."""
    original_model_id: str
    judged_on: str
    """"labels", or "agreement" with the original's answers."""
    images: int
    fresh_images: int = 0
    """Those that were kept from the search, to confirm its choice."""
    max_drop: float
    max_concept_drop: float
    plain_ms: float
    """The plain export's time for one image, where it was tuned."""
    batch_size: PositiveInt
    """At which an image cost least there."""
    jpeg_agreement: float | None = None
    """The share of large photos whose class reduced decoding left alone. None if there were too few."""
    max_latency: float | None = None
    """In milliseconds, from the file to the answer."""
    decoding_ms: float = 0
    """What reading and resizing one of the larger images took."""

    def milliseconds(self, cost: float) -> float:
        """From the file to the answer, at a plan's mean `cost` or at its `slowest`."""
        return self.decoding_ms + cost * self.plain_ms

    def is_in_time(self, cost: float) -> bool:
        return self.max_latency is None or self.milliseconds(cost) <= self.max_latency
