"""DICOM, through pydicom: each frame as a viewer shows it."""

import io
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import MissingExtraError
from gcbm_serve.images.samples import RawImage, Samples, Stack, row_slices

_FAR = 1e9  # Past any window, on either side.


def open_dicom(file: Any) -> Stack:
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
    if syntax not in (*_jpeg_syntaxes(), *pydicom.uid.UncompressedTransferSyntaxes, pydicom.uid.RLELossless):
        raise ValueError(f"it is DICOM in {syntax.name}, which is not read. Convert it to uncompressed DICOM")
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True)
    dataset.file_meta.TransferSyntaxUID = syntax
    if "Rows" not in dataset or "Columns" not in dataset:
        raise ValueError("it is DICOM without an image, such as a report or an index, or it is damaged")
    _lift_frame_settings(dataset, 0)
    if "PixelData" not in dataset:  # Floats have neither of these, and pydicom's window asks for both.
        dataset.BitsStored, dataset.PixelRepresentation = 16, 0
    # For each sample: two copies, or four of compressed ones, and what they are turned into.
    sample = (4 if syntax.is_compressed else 2) * max(1, dataset.get("BitsAllocated", 8) // 8)
    colours = dataset.get("PhotometricInterpretation", "")
    is_in_floats = colours.startswith("YBR") or ("RescaleSlope" in dataset and not _has_view(dataset))
    sample += 24 if colours == "PALETTE COLOR" else 12 if is_in_floats else 3
    sample += 10 if _padding(dataset) and not _has_view(dataset) else 0
    samples = dataset.Columns * dataset.Rows * dataset.get("SamplesPerPixel", 1)
    peak = file.seek(0, io.SEEK_END) + samples * sample

    def open_frame(frame: int, _channel: int | None) -> RawImage:
        return RawImage((dataset.Columns, dataset.Rows), lambda: _samples(dataset, frame), peak)

    if not isinstance(frames := dataset.get("NumberOfFrames") or 1, int) or frames < 1:
        raise ValueError("it is DICOM whose number of frames is damaged")
    return Stack(open_frame, int(frames))


def _samples(dataset: Any, frame: int) -> Samples:
    from pydicom import pixels

    _lift_frame_settings(dataset, frame)
    stored = _stored(dataset, frame)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return Samples.of(pixels.apply_color_lut(stored, dataset))
    if stored.ndim == 2 and _has_view(dataset):
        # pydicom makes several copies in floats, so a few rows at a time.
        return Samples.of(np.concatenate([_viewed(stored[rows], dataset) for rows in row_slices(stored)]))
    return _unpadded(_rescaled(stored, dataset), stored, dataset)


def _jpeg_syntaxes() -> tuple[str, ...]:
    from pydicom import uid

    return (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def _stored(dataset: Any, frame: int) -> NDArray[Any]:
    from pydicom import pixels

    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _jpeg_syntaxes():
        try:
            from gcbm_serve.images.codecs.dicom_jpeg import decoder
        except ModuleNotFoundError as error:
            raise MissingExtraError.of("it is compressed DICOM, which", "dicom", error.name) from error
        decoding = decoder(syntax)
    else:
        decoding = pixels.get_decoder(syntax)
    try:
        return decoding.as_array(dataset, index=frame, **pixels.as_pixel_options(dataset))[0]
    except RuntimeError as error:  # Its last line is the decoder's name, and what that said.
        cause = str(error).splitlines()[-1].split(": ", 1)[-1]
        raise ValueError(f"it is DICOM whose compressed pixels can't be decoded: {cause}") from error


def _padding(dataset: Any) -> list[float]:
    """The stored value that fills what the scanner didn't see, or the two ends of a range of them."""
    names = product(("", "Float", "DoubleFloat"), ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    return [value for name in names if isinstance(value := dataset.get("".join(name)), int | float)]


def _unpadded(samples: Samples, stored: NDArray[Any], dataset: Any) -> Samples:
    if stored.ndim == 3 or not (padding := _padding(dataset)):
        return samples
    ends = np.array(padding).astype(stored.dtype)  # Some write -2000 without a sign, as 63536.
    return samples.without((ends.min() <= stored) & (stored <= ends.max()))


def _rescaled(stored: NDArray[Any], dataset: Any) -> Samples:
    from pydicom import pixels

    bits, is_inverted = dataset.get("BitsStored"), dataset.PhotometricInterpretation == "MONOCHROME1"
    samples = Samples.of(stored, bits, is_inverted, (0, 1) if bits == 1 else None)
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
    return _unpadded(replace(samples, values=shown), stored, dataset).scaled((low, high))


def _lift_frame_settings(dataset: Any, frame: int) -> None:
    """A file of many frames keeps its window and its rescaling in groups, where pydicom doesn't look."""
    for groups, at in (("SharedFunctionalGroupsSequence", 0), ("PerFrameFunctionalGroupsSequence", frame)):
        for group in (dataset.get(groups) or [])[at : at + 1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for settings in (group.get(name) or [])[:1]:
                    dataset.update(settings)
