"""From image files and phrases to features, through the cache."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.errors import EncoderError, ImageError, first_line
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Region
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.overlap import ahead
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.storage import cache_folder, file_sha256
from gcbm_serve.system.terminal import notice, progress
from training.data import ImageFile
from training.encoders import Encoder
from training.encoders.device import best_device, encoder_dtype, mixed_precision
from training.features.cache import open_cache

Features = NDArray[np.floating[Any]]
"""`[N, D]` pooled, or `[N, 1 + P, D]` spatial."""
Encode = Callable[[Pixels], NDArray[np.float16]]

_BATCH = {"cpu": 8, "cuda": 128}  # On a CPU, larger batches fall out of its caches.


def encode_files(files: Sequence[ImageFile], encoder: Encoder, grid: int) -> Features:
    """Each file's features as float16. Spatial ones stay on disk, behind a memory map."""
    # Features of each precision are cached apart.
    spec = encoder.spec.model_copy(update={"revision": f"{encoder.spec.revision} {encoder_dtype()}"})
    encode = partial(encode_pixels, encoder=encoder, grid=grid)
    return cached_features(files, spec, encoder.preprocessing, encode, _BATCH[best_device().type], grid)


def encode_texts(phrases: Sequence[str], encoder: Encoder) -> Floats:
    """`[K, D]`"""
    with open_cache(encoder.spec, None, grid=0) as cache:
        if missing := [phrase for phrase in dict.fromkeys(phrases) if phrase not in cache]:
            notice(f"Encoding {len(missing):,} phrases")
            embeddings: Any = encoder.embed_text(missing).numpy()
            cache.update(dict(zip(missing, embeddings, strict=True)))
        return np.array([cache[phrase] for phrase in phrases], np.float32)


def cached_features(
    files: Sequence[ImageFile],
    spec: EncoderSpec,
    preprocessing: Preprocessing,
    encode: Encode,
    batch_size: int,
    grid: int = 0,
) -> Features:
    """The same for any way to `encode` that `spec` identifies."""
    with open_cache(spec, preprocessing, grid) as cache, ThreadPoolExecutor() as pool:
        digests = list(pool.map(_digest, files))
        missing = {digest: file for digest, file in zip(digests, files, strict=True) if digest not in cache}
        if cached := sum(digest not in missing for digest in digests):
            notice(f"Features of {cached:,} of {len(files):,} images are cached.")
        if missing:
            names = iter(missing)
            for pixels in decoded_files("Encoding images", list(missing.values()), preprocessing, batch_size):
                cache.update(dict(zip(islice(names, len(pixels)), encode(pixels), strict=True)))
        features = _allocate((len(files), *cache[digests[0]].shape), np.float16, on_disk=grid > 0)
        for row, digest in enumerate(digests):
            features[row] = cache[digest]
    return features


def encode_pixels(pixels: Pixels, encoder: Encoder, grid: int) -> NDArray[np.float16]:
    """If the GPU's memory runs out, the encoder takes half as many images at once from then on."""
    device = best_device()
    encoder.to(device)  # Not in inference mode, whose tensors could be neither trained nor traced.
    while True:
        size = min(len(pixels), encoder.most_images)
        try:
            with torch.inference_mode(), mixed_precision(device):
                parts = [
                    encoder(part.to(device), grid).half().cpu() for part in torch.tensor(pixels).split(size)
                ]
            break
        except torch.OutOfMemoryError as error:
            if size == 1:
                raise EncoderError(
                    "The GPU has too little memory for even one image. Free some, or set GCBM_DEVICE=cpu."
                ) from error
        encoder.most_images = size // 2
        notice(f"The GPU's memory ran out, so the batch is now {encoder.most_images}.")
    features: NDArray[np.float16] = torch.cat(parts).numpy()
    if not np.isfinite(features).all():
        advice = "Try --precision fp32." if encoder_dtype() == torch.float16 else "Are its weights sound?"
        raise EncoderError(f"The encoder's features are not finite in float16. {advice}")
    return features


def pixels_of(files: Sequence[ImageFile], how: Preprocessing) -> Pixels:
    """`[N, H, W, 3]`. They stay on disk, behind a memory map."""
    pixels, done = _allocate((len(files), *how.shape), np.uint8, on_disk=True), 0
    for batch in decoded_files("Reading images", files, how, _BATCH["cuda"]):
        pixels[done : (done := done + len(batch))] = batch
    return pixels


def decoded_files(title: str, files: Sequence[ImageFile], how: Preprocessing, size: int) -> Iterator[Pixels]:
    """The files' pixels in batches of this `size`, under a progress bar."""
    with progress(title, len(files)) as advance:
        for pixels in decoded_ahead([files[at : at + size] for at in range(0, len(files), size)], how):
            yield pixels
            advance(len(pixels))


def decoded_ahead(batches: Sequence[Collection[Any]], decode: Callable[[Any], Pixels]) -> Iterator[Pixels]:
    """Each batch's pixels. Threads decode the next while the caller works on this one."""
    with closing(ahead(decode, chain(*batches), usable_cores(), len(batches[0]))) as decoded:
        yield from (np.stack(list(islice(decoded, len(batch)))) for batch in batches)


def _digest(file: Any) -> str:
    if isinstance(file, Region):
        roi = _digest(file.roi) if isinstance(file.roi, Path) else repr(file.roi)
        return f"{_digest(file.image)} {roi}"
    try:
        return file_sha256(file)
    except OSError as error:
        raise ImageError(f"Can't read {file}: {first_line(error)}.") from error


def _allocate(shape: tuple[int, ...], dtype: type[np.generic], on_disk: bool) -> NDArray[Any]:
    if not on_disk:
        return np.empty(shape, dtype)
    # The file has no name, so it goes with the mapping, however the process ends.
    with tempfile.TemporaryFile(dir=cache_folder("features")) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
