"""Our backbones against timm's and transformers', on the same weights."""
