"""Images in, features out: finding and decoding images, backbones, the zarr store, live features."""
