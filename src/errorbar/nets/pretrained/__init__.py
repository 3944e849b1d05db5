"""Other people's networks: timm, segmentation-models-pytorch and transformers."""
