"""The baseline: the PyTorch model in a BentoML service, as BentoML's quickstart would have it."""

import os
from pathlib import Path
from typing import Any

import bentoml
import torch

from export.graph.tracing import PixelsToState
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
            logits, probabilities = self.run.model(self.to_state(pixels))
        return {
            "label": index.classes[int(logits.argmax())],
            "concepts": dict(zip(index.concepts, probabilities[0].tolist(), strict=True)),
        }
