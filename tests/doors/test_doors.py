"""Every kind of model, in every precision, gives the same answer at every door.

`make test` covers each pair of those three. `make test-doors` runs their whole product. Both use a real GPU
and a real Triton server where there is one.
"""

import os
import shutil
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import combinations, product

import pytest

from export.qualification.doors import DOORS
from export.qualification.doors.judging import check_door
from export.qualification.doors.site import Site
from export.qualification.doors.trials import trials_of
from gcbm_serve import GcbmError, SettingsError
from gcbm_serve.backends.cuda_runtime import current_gpu
from tests.doors import javascript, triton
from tests.doors.kinds import KINDS, REFUSED, VARIANTS

pytest_plugins = ["tests.browser"]

ALL_DOORS = [*DOORS, "Node.js", "browser"]
PRODUCT = [case for case in product(KINDS, VARIANTS, ALL_DOORS) if case[:2] not in REFUSED]
_FAKES = {"Python on cuda": "fake_cuda", "Python on tensorrt": "fake_trt", "engine": "fake_trt"}


def every_pair():
    """Each kind meets each door in one precision, by turns. Doors that share a cost go together."""
    parts = {door: "service" if door.startswith("/") else _FAKES.get(door, door) for door in ALL_DOORS}
    parts |= dict.fromkeys(["Node.js", "browser"], "portable graph")
    turns = list(dict.fromkeys(parts.values()))
    for number, kind in enumerate(KINDS):
        variants = [variant for variant in VARIANTS if (kind, variant) not in REFUSED]
        for (at, variant), door in product(enumerate(variants), ALL_DOORS):
            if (number + turns.index(parts[door])) % len(variants) == at:
                yield kind, variant, door


@pytest.fixture(scope="module")
def site_of(workshop, sign_images):
    """One bundle's site is open at a time."""
    with ExitStack() as stack:

        @lru_cache(1)
        def open_site(kind, variant):
            stack.close()
            return stack.enter_context(Site(workshop.bundle(kind, variant), sign_images[0].parent))

        yield open_site


@pytest.fixture
def door(request):
    name, fixture = request.param, request.getfixturevalue
    if name == "Node.js":
        return partial(javascript.in_node, fixture("example"))
    if name == "browser":
        fixture("example_page").evaluate("document.querySelector('form').reset()")
        return partial(javascript.in_browser, fixture("example_page"))
    if name == "Triton" and not shutil.which("tritonserver"):
        return partial(triton.by_the_rules, lru_cache(triton.Repository))
    if name in _FAKES and not _has_gpu():
        fixture(_FAKES[name])
    return DOORS[name]


@pytest.mark.parametrize(
    ("kind", "variant", "door"),
    [
        pytest.param(*case, marks=pytest.mark.xdist_group(f"doors-{case[0]}"))
        for case in (PRODUCT if os.environ.get("EVERY_DOOR") else every_pair())
    ],
    indirect=["door"],
)
def test_the_same_answer(kind, variant, site_of, images, door):
    site = site_of(kind, variant)
    check_door(door, site, images)

    # And the trials are such that a door can fail them.
    plain, by_default, at_their_word, _ = (
        site.predictor("cpu").predict_batch(images, trial.overrides, roi=trial.roi, trust=trial.trust)
        for trial in trials_of(site.model, images)
    )
    assert {one.needs_review for one in plain} == {True, False}
    assert (
        max(abs(a.confidence - b.confidence) for a, b in zip(by_default, at_their_word, strict=True)) > 0.05
    )
    assert any(one.by_rule for one in plain) == (kind == "target")


@pytest.mark.parametrize(("kind", "variant"), REFUSED)
def test_what_cant_be_is_refused_with_the_reason(kind, variant, workshop):
    with pytest.raises(SettingsError, match=REFUSED[kind, variant]):
        workshop.bundle(kind, variant)


def test_every_pair_is_covered():
    def pairs(cases):
        return {pair for case in cases for pair in combinations(case, 2)}

    assert pairs(every_pair()) == pairs(PRODUCT)


def _has_gpu():
    try:
        return bool(current_gpu())
    except GcbmError:
        return False
