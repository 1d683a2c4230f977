"""DICOM, through pydicom: the first frame, as a viewer shows it."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import MissingExtraError, first_line
from gcbm_serve.images.samples import RawImage, Samples, row_slices

_FAR = 1e9  # Past any window, on either side.


def open_dicom(file: Any) -> RawImage:
    try:
        import pydicom
    except ModuleNotFoundError as error:
        advice = MissingExtraError.of("it is DICOM, which", "dicom", "pydicom")
        raise ValueError(f"{advice}, or convert it to PNG") from error

    file.seek(0)
    pydicom.filereader.read_preamble(file, force=True)
    meta = pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    syntax = meta.get("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    if syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:  # pydicom inflates it whole, with no limit.
        raise ValueError("it is DICOM that is deflated as a whole. Convert it to uncompressed DICOM")
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True)
    dataset.file_meta.TransferSyntaxUID = syntax
    if "Rows" not in dataset or "Columns" not in dataset:
        raise ValueError("it is DICOM without an image, such as a report or an index, or it is damaged")
    _lift_frame_settings(dataset)
    # For each sample: two copies, or four of compressed ones, and what they are turned into.
    sample = (4 if syntax.is_compressed else 2) * max(1, dataset.get("BitsAllocated", 8) // 8)
    colours = dataset.get("PhotometricInterpretation", "")
    is_in_floats = colours.startswith("YBR") or ("RescaleSlope" in dataset and not _has_view(dataset))
    sample += 24 if colours == "PALETTE COLOR" else 12 if is_in_floats else 3
    samples = dataset.Columns * dataset.Rows * dataset.get("SamplesPerPixel", 1)
    peak = file.seek(0, io.SEEK_END) + samples * sample
    return RawImage((dataset.Columns, dataset.Rows), lambda: _samples(dataset), peak)


def _samples(dataset: Any) -> Samples:
    from pydicom import pixels

    try:
        stored = pixels.pixel_array(dataset, index=0)
    except (RuntimeError, NotImplementedError) as error:
        raise ValueError(
            f"it is DICOM in {dataset.file_meta.TransferSyntaxUID.name} ({first_line(error).rstrip(':')}). "
            "Install a decoder, such as python-gdcm, or convert it to uncompressed DICOM"
        ) from error
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return Samples.of(pixels.apply_color_lut(stored, dataset))
    if stored.ndim == 2 and _has_view(dataset):
        # pydicom makes several copies in floats, so a few rows at a time.
        return Samples.of(np.concatenate([_viewed(stored[rows], dataset) for rows in row_slices(stored)]))
    return _rescaled(stored, dataset)


def _rescaled(stored: NDArray[Any], dataset: Any) -> Samples:
    from pydicom import pixels

    samples = Samples.of(
        stored, dataset.get("BitsStored"), dataset.PhotometricInterpretation == "MONOCHROME1"
    )
    if stored.ndim == 3:
        return samples
    if dataset.get("ModalityLUTSequence"):
        looked_up = pixels.apply_modality_lut(stored, dataset)
        samples = Samples.of(looked_up, dataset.ModalityLUTSequence[0].LUTDescriptor[2], samples.inverted)
    elif dataset.get("RescaleSlope") and dataset.get("RescaleIntercept") is not None:
        low, high = sorted(pixels.apply_modality_lut(np.array(samples.span), dataset))
        if (low, high) != samples.span:  # Such as Hounsfield units, which are alike however they are stored.
            samples = Samples(
                pixels.apply_modality_lut(stored, dataset), "rescaled", (low, high), samples.inverted
            )
    return samples


def _has_view(dataset: Any) -> bool:
    has_window = dataset.get("WindowCenter") is not None and dataset.get("WindowWidth")
    return bool(dataset.get("VOILUTSequence") or has_window)


def _viewed(stored: NDArray[Any], dataset: Any) -> NDArray[np.uint8]:
    from pydicom import pixels

    samples = _rescaled(stored, dataset)
    if dataset.get("VOILUTSequence"):
        shown = pixels.apply_voi_lut(samples.values.astype(np.int64), dataset)
        low, high = 0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2]
    else:
        with np.errstate(over="ignore"):
            shown, (low, high) = (
                pixels.apply_windowing(v, dataset) for v in (samples.values, np.array([-_FAR, _FAR]))
            )
    return replace(samples, values=shown).scaled((low, high))


def _lift_frame_settings(dataset: Any) -> None:
    """A file of many frames keeps its window and its rescaling in groups, where pydicom doesn't look."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (dataset.get(groups) or [])[:1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for settings in (group.get(name) or [])[:1]:
                    dataset.update(settings)
