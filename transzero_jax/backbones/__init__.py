"""Pretrained image backbones, a file for each family."""

from transzero_jax.backbones import resnet, siglip, vit
from transzero_jax.backbones.backbone import Backbone, Network, load_backbone, register_backbone

__all__ = ["Backbone", "Network", "load_backbone", "register_backbone", "resnet", "siglip", "vit"]
