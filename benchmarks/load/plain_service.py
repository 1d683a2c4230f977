"""The baseline: the PyTorch model in a BentoML service, as BentoML's quickstart would have it."""

import os
from pathlib import Path
from typing import Any

import bentoml
import torch

from export.graph.tracing import PixelsToState
from gcbm_serve.records.overrides import LEAVE_ALONE
from training.runs.run import open_run


@bentoml.service  # type: ignore[operator]
class PlainService:
    @bentoml.on_deployment
    @staticmethod
    def stop_if_the_run_is_damaged() -> None:
        open_run(os.environ["PLAIN_RUN"])

    def __init__(self) -> None:
        self.run = open_run(os.environ["PLAIN_RUN"])
        self.encoder = self.run.encoder()
        self.to_state = PixelsToState(self.encoder, self.run).eval()

    @bentoml.api
    def predict(self, image: Path) -> dict[str, Any]:
        index = self.run.index
        pixels = torch.tensor(self.encoder.preprocessing(image))[None]
        with torch.inference_mode():
            override = torch.full((1, len(index.concepts)), LEAVE_ALONE)
            logits, probabilities, *_ = self.run.model(self.to_state(pixels), override)
        return {
            "label": index.classes[int(logits.argmax())],
            "concepts": dict(zip(index.concepts, probabilities[0].tolist(), strict=True)),
        }
