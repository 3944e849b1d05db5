"""The networks that can be chosen by name."""

from errorbar.nets.cnn import CNN
from errorbar.nets.mlp import MLP
from errorbar.nets.pretrained.hf_text import HuggingFaceText
from errorbar.nets.pretrained.hugging_face import HuggingFace
from errorbar.nets.pretrained.smp import SMP
from errorbar.nets.pretrained.timm import Timm
from errorbar.nets.unet import UNet

__all__ = ["CNN", "MLP", "SMP", "HuggingFace", "HuggingFaceText", "Timm", "UNet"]
