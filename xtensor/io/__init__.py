"""Arrays in files: safetensors, .npy and .npz, PNG and JPEG images, and IDX data sets."""

from xtensor.io._arrays import load, open_arrays, read_metadata, save
from xtensor.io._checkpoints import load_checkpoint, save_checkpoint
from xtensor.io._idx import read_idx
from xtensor.io._images import read_image, write_image

__all__ = [
    "load",
    "load_checkpoint",
    "open_arrays",
    "read_idx",
    "read_image",
    "read_metadata",
    "save",
    "save_checkpoint",
    "write_image",
]
