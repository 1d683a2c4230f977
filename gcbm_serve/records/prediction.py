"""A prediction. It has the same fields in Python, in `--json` and over HTTP."""

from typing import Any

from pydantic import ConfigDict, Field

from gcbm_serve.records.deferred import DeferredList
from gcbm_serve.records.drawing import drawn
from gcbm_serve.records.edits import ExpertRule
from gcbm_serve.records.record import Record


class ClassProbability(Record):
    name: str
    probability: float


class ConceptPrediction(Record):
    name: str
    probability: float
    overridden: bool
    disputed: bool = Field(default=False, description="Whether the model thinks that this answer is wrong.")
    contribution: float = Field(description="Its term in the label's logit: above 0 for, below 0 against.")


class PropagatedChange(Record):
    """A concept that was left alone, yet moved because others were overridden."""

    name: str
    before: float
    after: float


class Suggestion(Record):
    """A group, or a lone concept, that is worth checking."""

    name: str
    concepts: list[str] = Field(description="Those of its concepts that are still open.")
    score: float = Field(description="The expected change of the class distribution, in nats.")
    worthwhile: bool = Field(
        default=True, description="Whether its answer could change the label, or much else."
    )


class Location(Record):
    """Where the model read a concept. The concepts of a group share one place."""

    name: str
    x: float = Field(description="Of the map's peak, as a fraction of the upright original's width.")
    y: float
    map: list[list[float]] = Field(
        description="Rows of weights that sum to 1, over the `window`.", repr=False
    )
    taught: bool = Field(
        description="Whether training had points or masks for it. If not, the map shows where the model "
        "looks, which need not be where the concept is."
    )


class Share(Record):
    name: str
    contribution: float = Field(
        description="Above 0 it speaks for the label, and below 0 for the other class."
    )


class GroupShare(Share):
    """A group, or a lone concept."""

    present: list[str] = Field(description="Those of its concepts that were seen, or said, to be present.")
    answered: bool = Field(default=False, description="Whether all the pull is a person's.")
    given: dict[str, bool] = Field(
        default={}, description="If a person answered only some of its concepts, whether each is present."
    )
    given_contribution: float = Field(default=0.0, description="Their part of `contribution`.")
    because: str | None = Field(
        default=None, description="A less likely value that makes the pull, as the likeliest one doesn't."
    )


class Flip(Record):
    """An override: a group and its value, or a concept and whether it is present."""

    name: str
    value: bool | str


class Contrast(Record):
    """Why the label, and not another class."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    class_: str = Field(alias="class")
    margin: float = Field(description="The label's logit less this class's: `bias` and the concepts' shares.")
    bias: float = Field(description="The sum of `prior`, `remainder`, `implied` and `unreplaced`.")
    prior: float = Field(default=0.0, description="From how common the two classes were in training.")
    remainder: float = Field(default=0.0, description="What the image says outside the concepts.")
    implied: float = Field(
        default=0.0, description="What the graph infers from the answers, of other concepts."
    )
    unreplaced: float = Field(
        default=0.0,
        description="What is left of the image's reading of the answered groups, as answers may be wrong.",
    )
    leaning: float = Field(
        default=0.0, description="What a target or a rare class adds to the margin as the label is chosen."
    )
    concepts: list[Share] = Field(description="Every concept, the largest share first.", repr=False)
    groups: list[GroupShare] = Field(description="The same, one for each question.", repr=False)
    flips: list[Flip] = Field(description="The fewest answers found that give this class. Empty if none do.")
    only_if_trusted: bool = Field(
        description="Whether it takes a trust of 1 to give it. Without flips, that is all that it takes."
    )


class ReviewerTrust(Record):
    """How far the person who gave the overrides is believed, before this image's answers are seen."""

    name: str
    reliability: float = Field(description="The share of their answers that is expected to be sound.")
    checked: int = Field(
        description="Their earlier answers that a known class or another reader could check."
    )
    doubted: int = Field(description="About how many of them were no better than guesses.")
    weakest: dict[str, float] = Field(description="Their reliability on questions where it is clearly lower.")


class ActingRule(ExpertRule):
    """An expert's rule that bore on an answer."""

    effect: float = Field(description="What it added to its class's logit. 0 for an ignored answer.")


class SimilarImage(Record):
    """A training image."""

    path: str
    label: str
    distance: float = Field(
        description="From 0, for the same image, to 2. Unrelated images are about 1 apart."
    )


def _or_null(schema: dict[str, Any]) -> None:
    """Of an `anyOf`, BentoML's client knows only the first, and would take a null for a list or an object."""
    schema["oneOf"] = schema.pop("anyOf")


class Prediction(Record):
    label: str
    confidence: float
    by_rule: bool = Field(
        default=False,
        description="Whether a sensitivity target, or the preference for a rare class, gave the label, "
        "and not the top probability.",
    )
    logit: float = Field(description="The label's: the sum of `bias` and every concept's contribution.")
    bias: float
    remainder: float = Field(
        default=0.0,
        description="How much of the label's lead over the runner-up the image gives outside the concepts.",
    )
    novelty: float | None = Field(
        default=None, description="Above 1, the image is unlike the training images. Null if not measured."
    )
    needs_review: bool = Field(default=False, description="Whether a person should check this answer.")
    review_reason: str | None = Field(
        default=None, description="Why: `disputed`, `novel`, `uncalibrated` or `low_confidence`."
    )
    blank: bool = Field(
        default=False,
        description="Whether the model saw nearly one colour: the image is empty, or its contrast was lost.",
    )
    trust: float = Field(default=1.0, description="The reliability of the answers, as given or as judged.")
    reviewer: ReviewerTrust | None = Field(
        default=None, description="Null without `reviewer`.", repr=False, json_schema_extra=_or_null
    )
    label_if_trusted: str | None = Field(
        default=None, description="The class with the answers taken at their word, if that is another."
    )
    worth_checking: bool | None = Field(
        default=None, description="Whether any further check is worth making. Null without `suggest`."
    )
    classes: list[ClassProbability] = Field(description="The likeliest classes, in order.")
    # A hundred records take longer to make than a GPU takes to encode the image, and many callers read none.
    concepts: DeferredList[ConceptPrediction] = Field(
        description="Every concept, in the model's order.", repr=False
    )
    propagated: list[PropagatedChange] = Field(description="The largest change first.", repr=False)
    suggestions: list[Suggestion] = Field(description="Empty unless asked for. The best first.", repr=False)
    contrast: Contrast | None = Field(
        default=None, description="Null without `versus`.", repr=False, json_schema_extra=_or_null
    )
    rules: list[ActingRule] = Field(
        default=[],
        description="An expert's rules that acted. Those that an answer set off come first.",
        repr=False,
    )
    similar: list[SimilarImage] = Field(
        default=[], description="Empty unless asked for. The nearest first.", repr=False
    )
    locations: list[Location] = Field(default=[], description="Empty without `locate`.", repr=False)
    window: list[float] | None = Field(
        default=None,
        description="With `locate`: the left, top, right and bottom that each map covers, in fractions of "
        "the upright original. Padding lies outside 0 to 1.",
        json_schema_extra=_or_null,
        repr=False,
    )
    model_id: str
    state: str = Field(
        description="An opaque token that `intervene` takes in place of the image.", repr=False
    )

    def _repr_html_(self) -> str:
        """How a notebook draws it."""
        lines = [f"Needs review: {self.review_reason}."] * self.needs_review + [
            f"Rule: {one}." for one in self.rules
        ]
        strongest = sorted(self.concepts, key=lambda one: (not one.overridden, -abs(one.contribution)))[:12]
        concepts = (
            (one.name + " (set)" * one.overridden, one.probability, f"{one.contribution:+.2f}")
            for one in strongest
        )
        return drawn(
            f"{self.label} ({self.confidence:.1%})",
            lines,
            (("Class", "Probability"), ((one.name, one.probability) for one in self.classes)),
            (("Concept", "Present", "Pull"), concepts),
            (("Similar", "Class"), ((one.path, one.label) for one in self.similar)),
        )

    def concept(self, name: str) -> ConceptPrediction:
        """Look up one concept by its name."""
        return {concept.name: concept for concept in self.concepts}[name]
