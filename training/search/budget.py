"""How long a search may take."""

import math
import time
from contextlib import ExitStack

from gcbm_serve.system.terminal import clock, notice

_MINUTES, _IMAGES = 10, 400  # The default for so many images. It grows as their root.
_LEAST_MINUTES, _MOST_MINUTES = 2, 60


class Budget:
    def __init__(self, minutes: float | None, stack: ExitStack) -> None:
        """With None, the `minutes` follow the data. Its bar stays until the `stack` closes."""
        self.minutes, self.began, self._stack = minutes, time.monotonic(), stack

    def announce(self, images: int) -> None:
        if self.minutes is None:
            suited = round(_MINUTES * math.sqrt(images / _IMAGES))
            self.minutes = min(_MOST_MINUTES, max(_LEAST_MINUTES, suited))
        if self.minutes:
            notice(
                f"Looking for the best model for up to {self.minutes:g} minutes, the quick one first. "
                "--minutes sets the budget, and 0 gives the quick model."
            )
            self._stack.enter_context(clock(self.began, 60 * self.minutes))
