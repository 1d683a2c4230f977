"""Random weights under the names and shapes of BioViL's published files."""

import torch
from torch import nn
from torchvision.models import resnet50


def write_biovil(path, backbone=resnet50, temporal=False):
    """Return the function that they compute, on pixels in 0..1."""
    torch.manual_seed(0)
    resnet, reduce, missing = backbone(), nn.Conv2d(2048, 256, 1, bias=False), torch.randn(1, 256, 1, 1)
    first = nn.Conv2d(512 if temporal else 2048, 128, 1, bias=False)
    projector = nn.Sequential(first, nn.BatchNorm2d(128), nn.ReLU(), nn.Conv2d(128, 128, 1)).eval()
    weights = resnet.state_dict(prefix="encoder.encoder.") | projector.state_dict(prefix="projector.model.")
    if temporal:
        weights |= reduce.state_dict(prefix="encoder.backbone_to_vit.")
        weights |= {"encoder.missing_previous_emb": missing, "encoder.vit_pooler.type_embed": torch.ones(2)}
    torch.save(weights, path)

    def embed(images):
        found = nn.Sequential(*list(resnet.eval().children())[:-2])(images)
        if temporal:
            found = torch.cat([reduce(found), missing.repeat(len(found), 1, *found.shape[2:])], 1)
        return projector(found).mean((2, 3))

    return embed
