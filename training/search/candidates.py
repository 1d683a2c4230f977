"""What a search tries after the quick model, in order. Each step proposes settings, or None to pass."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from gcbm_serve.system.terminal import notice
from training.encoders import Encoder
from training.features.batches import in_batches
from training.features.encoding import pixels_of
from training.search.costs import least_seconds, operations, seconds_to_learn
from training.search.judging import trainings
from training.search.pilot import Pilot, pilot_rows
from training.search.state import Proposal, Search
from training.search.sufficiency import ENOUGH, settled_share
from training.settings.run import Settings

SMALL_NETWORK = "timm:resnet18.a1_in1k"
LARGE_NETWORK = "timm:resnet50.a1_in1k"
_CROPS = (0.8, 0.62)
_PILOT_IMAGES = 4000  # That the pilot encodes in all.
_HOPELESS = 0.5  # Of the quick model's accuracy, when both encoders are untaught.
_WANTED_EPOCHS, _WANTED_IMAGES = 14, 3600  # A network is worth its size if it can be shown this much.
_MOST = 2.5  # Times what is wanted.
_LEAST_EPOCHS = 2
_FEW_EPOCHS = 10  # In fewer, no image is learned by heart, and changes that distort it only slow learning.
_SYMMETRIES = ("mirror", "turn")
_OVERHEAD = 1.1  # Of reading, augmenting and validating.
_ANSWERING = 0.35  # Its cost, as a share of learning's.
_OF_THE_PEAK = 1.6  # How much longer an encoder takes than a matrix product of as many operations.
_LOCATED_STEP = 5  # In billions of operations.
_MOST_MAPS = 8000  # Images, whose feature maps take 1.6 GB.
_TEACHERS = 3
_TWO_VIEWS = " with a mirrored view"


class Network(NamedTuple):
    encoder: str
    image_size: int
    drop_last_stage: bool = False


_SMALL = [Network(SMALL_NETWORK, size, drop_last_stage=True) for size in (64, 80, 96, 112)]
_LARGE = [Network(SMALL_NETWORK, 160, True), Network(SMALL_NETWORK, 224), Network(LARGE_NETWORK, 224)]


def small_network(search: Search) -> Proposal | None:
    """A network that is cheap to train is the likeliest to win, so it gets most of the time."""
    return None if search.fixes("encoder") else _fine_tuned(search, _SMALL, share=0.95)


def large_network(search: Search) -> Proposal | None:
    return None if search.fixes("encoder") else _fine_tuned(search, _LARGE, share=0.6, may_stint=False)


def own_encoder(search: Search) -> Proposal | None:
    """The quick model's, fine-tuned."""
    name, is_only_one = search.quick.encoder, search.fixes("encoder")
    if name is None or search.quick.fine_tune:
        return None
    networks = [Network(name, size) for size in (112, 224)]
    return _fine_tuned(search, networks, share=0.8 if is_only_one else 0.6, may_stint=is_only_one)


def located(search: Search) -> Proposal | None:
    """The frozen encoder's map holds small things that its pooled vector loses."""
    dataset, proposal = search.inputs.dataset, Proposal("a located layer", {"model": "graph-located"})
    if search.fixes("model") or search.quick.spatial or search.quick.embeddings or len(dataset) > _MOST_MAPS:
        return None
    settings = search.resolver(proposal)({})
    steps = trainings(dataset, settings) * min(settings.steps, max(300, len(dataset)))
    work = len(dataset) * search.trials[0].operations + steps * _LOCATED_STEP
    return proposal if _OF_THE_PEAK * least_seconds(work) < search.left else None


def ensemble(search: Search) -> Proposal | None:
    best = search.best
    if (
        not best.judged.settings.fine_tune
        or (_TEACHERS + 1 + _TEACHERS * _ANSWERING) * best.seconds > search.left
    ):
        return None
    return best.proposal.further(f"taught by {_TEACHERS} of its kind", teachers=_TEACHERS)


def one_view(search: Search) -> Proposal | None:
    """It has half the cost, and its networks are trained already."""
    best = search.best.proposal
    if search.fixes("mirror_view") or not best.settings.get("mirror_view"):
        return None
    return Proposal(best.title.replace(_TWO_VIEWS, ""), best.settings | {"mirror_view": False})


STEPS: tuple[Callable[[Search], Proposal | None], ...] = (
    *(small_network, located, large_network, own_encoder, ensemble, one_view),
)


def _fine_tuned(
    search: Search, networks: Sequence[Network], share: float, may_stint: bool = True
) -> Proposal | None:
    """The largest of the `networks` that can learn enough in this share of the time, or else the first."""
    if not search.can_fine_tune:
        return None
    dataset, images = search.inputs.dataset, len(search.inputs.dataset.rows("train"))
    images += len(dataset.rows("val")) * (trainings(dataset, _settings(search, networks[0])) > 1)
    wanted, chosen = max(_WANTED_EPOCHS, _WANTED_IMAGES / images), None
    for network in networks:
        settings = _settings(search, network)
        encoder, work = _encoder(search, settings), trainings(dataset, settings)
        least = _LEAST_EPOCHS if may_stint and not chosen else wanted
        if least_seconds(operations(encoder) / _ANSWERING * least * images * work) > share * search.left:
            break
        cost = seconds_to_learn(encoder)
        piloting = 0 if search.knows(f"pilot {network.encoder}") else min(_PILOT_IMAGES, 11 * images)
        seconds = share * search.left - _ANSWERING * cost * (piloting + 2 * work * len(dataset))
        epochs = seconds / (_OVERHEAD * cost * images * work)
        if epochs < least:
            break
        chosen = network, encoder, min(epochs, _MOST * wanted)
        if epochs < 1.2 * wanted:
            break
    if chosen is None:
        return None
    network, encoder, epochs = chosen
    found = search.remembered(f"pilot {network.encoder}", partial(_piloted, search, network))
    if found is None:
        return None
    if epochs < _FEW_EPOCHS and set(found.get("augment", ())) - set(_SYMMETRIES):
        found = found | {"augment": [change for change in found["augment"] if change in _SYMMETRIES]}
        notice(f"With time for few epochs, it keeps only: {', '.join(found['augment']) or 'none'}.")
    # A network with batch norm stands a high rate. A transformer would forget what it knows.
    is_robust = any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules())
    schedule = {} if search.fixes("steps") else {"epochs": math.floor(epochs)}
    learning = schedule | {"encoder_learning_rate": 2e-3 if is_robust else 3e-5}
    name = network.encoder.partition(":")[2].rpartition("/")[2].partition(".")[0].partition("@")[0]
    title = f"{name} fine-tuned at {encoder.preprocessing.shape[1]} px"
    settings = _settings(search, network, **found)
    if "mirror" in (settings.augment or ()) and not settings.spatial:
        title, learning = title + _TWO_VIEWS, learning | {"mirror_view": True}
    return Proposal(title, _of(network) | found | learning)


def _piloted(search: Search, network: Network) -> dict[str, Any] | None:
    """What it is to see, and how that may vary. None if it starts too far behind to catch up."""
    settings, rows = _settings(search, network), pilot_rows(search.inputs.dataset)
    dataset, encoder = search.inputs.dataset.take(rows), _encoder(search, settings)
    pilot = Pilot(dataset, encoder)
    pixels = pixels_of(dataset.images(), encoder.preprocessing)
    quick = torch.cat([*search.inputs.source.batches(in_batches(rows, 32))]).flatten(1).cpu().numpy()
    if pilot.accuracy(pilot.features(pixels)) < _HOPELESS * pilot.accuracy(quick):
        search.pass_over(network.encoder, "untaught, it is too far behind the quick model to catch up")
        return None
    found: dict[str, Any] = {}
    # What too few concepts leave out has no label by which the pilot could miss it.
    is_described = settled_share(search.inputs.dataset) >= ENOUGH
    if is_described and not (search.fixes("fit") or search.fixes("crop") or settings.data.roi):
        cropped = (_encoder(search, _settings(search, network, crop=crop)).preprocessing for crop in _CROPS)
        crops = {crop: pixels_of(dataset.images(), how) for crop, how in zip(_CROPS, cropped, strict=True)}
        if crop := pilot.best_crop(pixels, crops):
            notice(f"It will see only the central {crop:.0%}, which reads better. --fit pad forbids that.")
            found, pixels = {"crop": crop}, crops[crop]
    if settings.augment is None:
        found["augment"] = list(pilot.safe_changes(pixels, settings.colour_jitter))
    return found


def _of(network: Network) -> dict[str, Any]:
    return {**network._asdict(), "fine_tune": True}


def _settings(search: Search, network: Network, **more: Any) -> Settings:
    return search.resolver(Proposal("", _of(network) | more))({})


def _encoder(search: Search, settings: Settings) -> Encoder:
    assert settings.encoder is not None
    return search.survey(settings).own_encoder(settings.encoder)
