"""The candidates that are the run's own encoder on fewer pixels, and the order in which they are tried."""

import torch
from torch import Tensor, nn

from export.graph.lean_vit import lean
from export.tuning.candidate import Candidate, StandIn
from export.tuning.search import Search
from export.tuning.shrinking import Shrink
from gcbm_serve.bundle.tuning import Plan, Stage
from gcbm_serve.errors import EncoderError
from training.encoders import Encoder, grid_of, reload_encoder
from training.runs.run import Run

# Shares of the width of `pixels`.
_FIRST_SIZE = 1 / 2
_SMALLER_SIZES = (3 / 8, 1 / 4)
_LARGER_SIZES = (5 / 8, 11 / 16, 3 / 4, 7 / 8)
_WINDOWS = (3 / 4, 5 / 8, 1 / 2)


class Reduction(Candidate):
    def build(self, run: Run) -> StandIn:
        return ReducedEncoder(run, self)


def try_reductions(search: Search) -> None:
    """A climb: the best window at half size, then other sizes, each alone and before the whole model."""
    whole, stride = search.whole, stride_of(search.profiler.run.encoder())

    def trial(*shares: float) -> Plan | None:
        size, window = (stride * max(1, round(share * whole.size / stride)) for share in shares)
        reduction = Reduction(size=size, window=min(window, whole.size), precision=whole.precision)
        return search.try_alone(reduction) if size < whole.size else None

    half, window = trial(_FIRST_SIZE, 1), 1.0
    for narrower in _WINDOWS if search.options.crop else ():  # For as long as that helps.
        found = half and trial(_FIRST_SIZE, narrower)
        if half is None or found is None or quality(found) < quality(half):
            break
        half, window = (found, narrower) if quality(found) > quality(half) else (half, window)
    if half and half.passed:
        for size in _SMALLER_SIZES:
            if not ((found := trial(size, window)) and found.passed):
                search.try_cascades(found)
                break
    else:
        search.try_cascades(half)
        for size in _LARGER_SIZES:
            search.try_cascades(trial(size, max(size, window)))


def quality(plan: Plan) -> float:
    return plan.differences.classes.points + plan.differences.concepts.points


@torch.no_grad()
def stride_of(encoder: Encoder) -> int:
    """The pixels from one position of its map to the next. A useful size is a multiple of this."""
    _, positions = encoder.cpu().extract(encoder.normalised(encoder.blank()))
    return max(1, encoder.preprocessing.shape[1] // encoder.map_shape(positions)[1])


class ReducedEncoder(StandIn):
    placing: Tensor

    def __init__(self, run: Run, stage: Stage) -> None:
        original, shape = run.encoder(), run.index.feature_shape
        shrink = Shrink(original.preprocessing.shape, stage.window, stage.size, stride_of(original))
        network = _Resized(run, shrink.size)
        super().__init__(shrink, network)
        if run.index.places:  # Such a model reads a map of any size.
            self.register_buffer("placing", shrink.placing(grid_of(network.shape), run.grid))
        elif network.shape[:-1] != shape[:-1]:
            raise EncoderError(f"At {stage.size} px, the encoder's map is smaller than the model's grid.")
        self.width = network.shape[-1]

    def on_pixels(self, maps: Tensor) -> Tensor:
        """Its own maps `[B, K, P']`, as maps of the model's grid over the whole of `pixels`."""
        return maps @ self.placing


class _Resized(nn.Module):
    """The run's encoder for images of another `size`. `shape` is that of one image's features."""

    def __init__(self, run: Run, size: tuple[int, int]) -> None:
        super().__init__()
        assert run.index.encoder is not None
        original = run.encoder()
        small = reload_encoder(run.index.encoder, original.preprocessing.at_size(size), run.given_encoder)
        # Fine-tuned weights carry over, all but a table of positions, which has another size.
        shapes = {name: tensor.shape for name, tensor in small.state_dict().items()}
        kept = {name: t for name, t in original.state_dict().items() if t.shape == shapes.get(name)}
        small.load_state_dict(kept, strict=False)
        self.small, self.grid = lean(small, run.grid), run.grid

        probe = torch.linspace(0, 255, 3 * size[0] * size[1]).reshape(1, size[1], size[0], 3)
        with torch.no_grad():
            pooled, positions = self.small.extract(self.small.normalised(probe))
            # Beside a class token, the mean patch recovers half a point on wbcatt. A CNN's pooling is it.
            mean = positions.mean(1)
            is_pooled = mean.shape == pooled.shape and torch.allclose(mean, pooled)
            self.adds_mean = not run.grid and not is_pooled
            self.shape = tuple(self(probe).shape[1:])

    def forward(self, images: Tensor) -> Tensor:
        if not self.adds_mean:
            return self.small.forward(images, self.grid)
        pooled, positions = self.small.extract(self.small.normalised(images))
        return torch.cat([pooled, positions.mean(1)], dim=1)
