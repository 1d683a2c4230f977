"""What holds of the rule for every model and trust. Each takes a predictor, its plain answers and a seed."""

from itertools import combinations, product

import numpy as np
import pytest

TRUSTS = (1, 0.9, 0.4, "auto")


def sure_answers(model):
    """For each question, every answer that settles one of its variables."""
    return [
        [{name: value} for name in question.concepts for value in ((1,) if question.exclusive else (1, 0))]
        for question in model.manifest.questions
    ]


def some_overrides(model, rng):
    questions = sure_answers(model)
    asked = rng.permutation(len(questions))[: rng.integers(3)]
    return {name: value for at in asked for name, value in rng.choice(questions[at]).items()}


def log_probs(model, first, overrides, trust):
    answer = model.intervene(first, overrides, trust=trust, top_k=len(model.classes))
    return np.log([one.probability for one in sorted(answer.classes, key=lambda one: one.name)])


def pulls_add_up(model, firsts, rng):
    for first, trust in product(firsts, TRUSTS):
        answer = model.intervene(first, some_overrides(model, rng), trust=trust, versus=True, top_k=99)
        contrast, probs = answer.contrast, {one.name: one.probability for one in answer.classes}
        assert answer.bias + sum(c.contribution for c in answer.concepts) == pytest.approx(
            answer.logit, abs=1e-3
        )
        lines = [contrast.prior, contrast.remainder, contrast.implied, contrast.unreplaced]
        lead = model.manifest.temperature * np.log(answer.confidence / probs[contrast.class_])
        assert sum(lines) + sum(one.contribution for one in contrast.groups) == pytest.approx(lead, abs=1e-3)
        if trust == 1 and all(one.exclusive or len(one.concepts) == 1 for one in model.manifest.questions):
            assert contrast.unreplaced == pytest.approx(
                0, abs=1e-2
            )  # The one line that is what is left over.


def an_answer_moves_the_classes_one_way(model, firsts, rng):
    for first, answers in product(firsts, sure_answers(model)):
        overrides, before = rng.choice(answers), log_probs(model, first, None, 1)
        moves = np.array([log_probs(model, first, overrides, trust) - before for trust in TRUSTS])
        between = moves[:, :, None] - moves[:, None, :]
        assert not ((between.max(0) > 1e-3) & (between.min(0) < -1e-3)).any()


def a_pull_has_the_sign_of_what_the_concept_does(model, firsts, rng):
    lone = [one.name for one in model.manifest.questions if len(one.concepts) == 1]
    for first, name, trust in product(firsts, lone[:2], TRUSTS):
        answer = model.intervene(first, {name: 1}, trust=trust, versus=True)
        label, other = map(sorted(model.classes).index, (answer.label, answer.contrast.class_))
        present, absent = (log_probs(model, first, {name: value}, trust) for value in (1, 0))
        (line,) = (one for one in answer.contrast.groups if one.name == name)
        effect = (present - absent)[label] - (present - absent)[other]
        assert line.answered
        assert (line.contribution + answer.contrast.implied) * effect > -1e-3


def each_flip_turns_the_class_and_none_is_spare(model, firsts, rng):
    for first, trust in product(firsts, TRUSTS):
        given = some_overrides(model, rng)
        contrast = model.intervene(first, given, trust=trust, versus=str(rng.choice(model.classes))).contrast
        flips = {flip.name: flip.value for flip in contrast.flips}
        trusts = [1] if contrast.only_if_trusted else [1, trust]

        def turns(names, first=first, given=given, flips=flips, trusts=trusts, other=contrast.class_):
            others = {name: value for name, value in given.items() if name.split("::")[0] not in names}
            overrides = others | {name: flips[name] for name in names}
            return all(model.intervene(first, overrides, trust=one).label == other for one in trusts)

        if flips or contrast.only_if_trusted:
            assert turns(flips)
        if flips:
            assert not any(map(turns, combinations(flips, len(flips) - 1)))


def a_check_that_could_change_the_class_is_worthwhile(model, firsts, rng):
    for first, trust in product(firsts, TRUSTS[::3]):
        given = some_overrides(model, rng)
        answer = model.intervene(first, given, trust=trust, suggest=len(model.concepts))
        answers = dict(zip((one.name for one in model.manifest.questions), sure_answers(model), strict=True))
        for needless in (one for one in answer.suggestions if not one.worthwhile):
            for more in answers[needless.name]:
                assert model.intervene(first, more | given, trust=trust).label == answer.label


ALL = (
    pulls_add_up,
    an_answer_moves_the_classes_one_way,
    a_pull_has_the_sign_of_what_the_concept_does,
    each_flip_turns_the_class_and_none_is_spare,
    a_check_that_could_change_the_class_is_worthwhile,
)
