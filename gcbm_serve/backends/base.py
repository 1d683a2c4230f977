"""What every backend provides."""

from typing import Protocol

from gcbm_serve.errors import BackendError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.trust import Trust


class NotSetUpError(BackendError):
    """Nothing suggests that this backend was wanted here, so `auto` passes over it without a word."""


class Backend(Protocol):
    """Runs batches of any size, from any thread, and returns arrays that are the caller's to keep."""

    name: str
    batch_size: int
    """The batch at which an image costs least."""

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        """`pixels` is uint8 `[B, H, W, 3]`; `override` is `[1, K]` or `[B, K]`."""
