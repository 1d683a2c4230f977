"""From phrases to their embeddings, through the cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.encoders import Encoder
from training.features.cache import open_cache


def encode_texts(phrases: Sequence[str], encoder: Encoder, spec: EncoderSpec) -> Floats:
    """`[K, D]`"""
    with open_cache(spec, None, grid=0) as cache:
        if missing := [phrase for phrase in dict.fromkeys(phrases) if phrase not in cache]:
            notice(f"Encoding {len(missing):,} phrases")
            embeddings: Any = encoder.embed_text(missing).numpy()
            cache.update(dict(zip(missing, embeddings, strict=True)))
        return np.array([cache[phrase] for phrase in phrases], np.float32)
