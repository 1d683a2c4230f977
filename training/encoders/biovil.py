"""Microsoft's BioViL and BioViL-T, for chest X-rays, as a module that `own` can capture."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import resnet50
from torchvision.transforms import v2

from gcbm_serve.errors import EncoderError, first_line
from training.encoders.own import Transform

BIOVIL = "biovil:"
_MAP, _JOINT, _TEMPORAL = 2048, 128, 256
_RESIZE, _CROP, _TEMPORAL_CROP = 512, 480, 448
_NO_EARLIER_IMAGE = "encoder.missing_previous_emb"
_UNUSED = ("encoder.encoder.fc.", "encoder.vit_pooler.")  # The pooler compares an image with an earlier one.


class BioVil(nn.Module):
    """Its parts have the names that the published files give them."""

    def __init__(self, temporal: bool) -> None:
        super().__init__()
        self.temporal = temporal
        self.encoder = nn.ModuleDict({"encoder": nn.Sequential()})
        for name, layer in list(resnet50().named_children())[:-2]:
            self.encoder["encoder"].add_module(name, layer)
        if temporal:
            self.encoder["backbone_to_vit"] = nn.Conv2d(_MAP, _TEMPORAL, 1, bias=False)
            self.encoder.missing_previous_emb = nn.Parameter(torch.zeros(1, _TEMPORAL, 1, 1))
        first = nn.Conv2d(2 * _TEMPORAL if temporal else _MAP, _JOINT, 1, bias=False)
        layers = nn.Sequential(first, nn.BatchNorm2d(_JOINT), nn.ReLU(), nn.Conv2d(_JOINT, _JOINT, 1))
        self.projector = nn.ModuleDict({"model": layers})

    def forward(self, images: Tensor) -> Tensor:
        """`[B, 128, H, W]`, whose mean is the image's embedding in the space of the reports."""
        found = self.encoder["encoder"](images)
        if self.temporal:
            found = self.encoder["backbone_to_vit"](found)
            found = torch.cat([found, self.get_parameter(_NO_EARLIER_IMAGE).expand_as(found)], 1)
        projected: Tensor = self.projector["model"](found)
        return projected


def load_biovil(file: Path) -> tuple[nn.Module, Transform]:
    """The network and its preprocessing. Only tensors are read from the file, and no code."""
    try:
        weights = torch.load(file.expanduser(), map_location="cpu", weights_only=True)
        with torch.random.fork_rng(devices=[]):
            network = BioVil(temporal=_NO_EARLIER_IMAGE in weights)
        network.load_state_dict({name: one for name, one in weights.items() if not name.startswith(_UNUSED)})
    except OSError as error:
        raise EncoderError(f"Can't read {file}: {first_line(error)}.") from error
    except Exception as error:  # A file of another kind raises errors of every kind.
        raise EncoderError(
            f"{file} is not the weights of BioViL's image model, or not whole. Their files are "
            "biovil_image_resnet50_proj_size_128.pt and biovil_t_image_model_proj_size_128.pt."
        ) from error
    crop = v2.CenterCrop(_TEMPORAL_CROP if network.temporal else _CROP)
    return network.eval(), v2.Compose(
        [v2.Resize(_RESIZE), crop, v2.ToImage(), v2.ToDtype(torch.float32, True)]
    )
