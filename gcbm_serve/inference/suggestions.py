"""Which question a person should check next. No policy here reads a label."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats, Outputs, log_softmax

HeadFunction = Callable[[Floats, Floats], Outputs]
"""States `[B, S]` and overrides `[B, K]` to the answers."""


def uncertainty(probs: Floats, schema: ConceptSchema) -> NDArray[np.float64]:
    """UCP, `[B, K]` to `[B, Q]`: how near to a half a question's concepts are, on average."""
    doubt = 0.5 - np.abs(probs.astype(np.float64) - 0.5)
    return np.stack([doubt[:, schema.positions(question)].mean(1) for question in schema.questions], axis=1)


def expected_change(
    head: HeadFunction, schema: ConceptSchema, state: Floats, override: Floats
) -> NDArray[np.float64]:
    """For one image, how far an answer to each question would move the class distribution.

    That is the KL divergence after each possible outcome, weighted by the outcome's probability, and
    summed over the concepts of a group. `state` is `[S]`, `override` is `[K]`, and the result has one
    score for each of `schema.questions`: NaN where nothing is left to ask.
    """
    free = override < 0
    trials, asked, present = [override], [], []
    for question in schema.questions:
        open_members = [position for position in schema.positions(question) if free[position]]
        given = override[schema.positions(question)].clip(min=0).sum()
        if question.exclusive and (len(open_members) == 1 or given >= 1):
            continue  # It is decided: the last free value takes what is left, or nothing is left.
        for position in open_members:
            for value in (True,) if question.exclusive else (True, False):
                trial = override.copy()
                if question.exclusive:
                    trial[open_members] = 0
                trial[position] = 1 - given if question.exclusive else value
                trials.append(trial)
                asked.append(position)
                present.append(value)

    outputs = head(np.repeat(state[None], len(trials), axis=0), np.stack(trials))
    log_probs = outputs.class_log_probs()
    divergence = (np.exp(log_probs[1:]) * (log_probs[1:] - log_probs[0])).sum(-1).clip(min=0)
    probability = outputs.concept_probs[0, asked]
    owners = np.array(schema.question_of)[asked]
    weighted = np.where(present, probability, 1 - probability) * divergence
    scores = np.bincount(owners, weighted, minlength=len(schema.questions))
    return np.where(np.isin(np.arange(len(scores)), owners), scores, np.nan)


def expected_evidence(
    weigher: Weigher, logits: Floats, override: Floats, trust: float
) -> NDArray[np.float64]:
    """The same for answers that may be wrong, given the class `logits` `[C]` after `override`.

    It is the mutual information of the class and the answer, in which a wrong answer is any image's.
    """
    classes, members = np.exp(log_softmax(logits, weigher.temperature)), weigher.members
    errors = weigher.error_rates(np.array(1 - trust)) @ members.T
    present = (1 - errors) * weigher.class_profiles + errors * weigher.average

    def information(said: Floats) -> NDArray[np.float64]:
        overall = np.einsum("c,ck->k", classes, said)
        return np.asarray(np.einsum("c,ck->k", classes, said * np.log(said / overall)))

    # The values of an exclusive group are one answer's outcomes. Any other concept has two of its own.
    each = information(present) + np.where(members @ weigher.exclusive, 0, information(1 - present + 1e-9))
    free, given = override < 0, np.maximum(override, 0) @ members
    decided = (free @ members == 0) | (weigher.exclusive & ((free @ members == 1) | (given >= 1)))
    return np.where(decided, np.nan, np.maximum((each * free) @ members, 0))
