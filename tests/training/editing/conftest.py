import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def made_up():
    """`made_up(rows)` is a frame, and embeddings in which each of its three concepts is a direction."""

    def make(rows, seed=0):
        rng = np.random.default_rng(seed)
        bits = rng.random((rows, 3)) < 0.5
        frame = pd.DataFrame(bits, columns=["spotted", "long", "dark"])
        frame["label"] = [f"kind {number}" for number in bits[:, :2] @ [1, 2]]
        return frame, np.float32(np.pad(3.0 * bits, [(0, 0), (0, 21)]) + rng.normal(size=(rows, 24)))

    return make
