"""Finding and building backbones, and preparing images for them."""
