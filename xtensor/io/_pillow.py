"""Pillow, which is imported on first use."""

from typing import Any


class TooLarge(ValueError):
    """A sound image with more pixels than it is safe to unpack."""


def pillow() -> Any:
    """The package, or an error that says how to get it."""
    try:
        import PIL.Image
        import PIL.ImageOps
        import PIL.JpegImagePlugin
        import PIL.PngImagePlugin
    except ImportError as error:
        raise ImportError(
            "reading and writing images needs Pillow; install xtensor[images]"
        ) from error
    return PIL


def check_size(width: int, height: int) -> None:
    """Refuse a small file that would fill the memory. Pillow's own limit refuses phones' photos."""
    setting = pillow().Image.MAX_IMAGE_PIXELS
    if setting is not None and width * height > (most := 12 * setting):  # by default 2**30
        raise TooLarge(
            f"has {width:,} by {height:,} pixels, and the limit is {most:,}; to lift it, set "
            "PIL.Image.MAX_IMAGE_PIXELS = None"
        )
