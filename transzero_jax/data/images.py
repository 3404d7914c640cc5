"""From a photo as people save it to the square of pixels that a backbone reads."""

import io
import os
import warnings
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from transzero_jax.errors import InputError

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")


@runtime_checkable
class Photo(Protocol):
    """An encoded image, such as a `Path`, whose `str` tells a user where it is."""

    def read_bytes(self) -> bytes: ...


AnyImage = Photo | str | os.PathLike[str] | Image.Image | np.ndarray


def read_bytes(photo: Photo) -> bytes:
    try:
        return photo.read_bytes()
    except IsADirectoryError as error:
        raise InputError(f"{photo} is a folder, where a photo is needed. Check the path.") from error
    except OSError as error:
        raise InputError(f"{photo} cannot be read ({error.strerror}). Check the path.") from error


def load_pixels(image: AnyImage, size: int, crop: bool = True) -> UInt8[np.ndarray, "S S 3"]:
    """Upright RGB, with the short side resized to `size` (bilinear) and the centre cropped, or else stretched."""
    if isinstance(image, str | os.PathLike):
        image = Path(image)
    if isinstance(image, Photo):
        picture = _decode(image, size)
    else:
        picture = image if isinstance(image, Image.Image) else _from_array(np.asarray(image))
        picture = _upright_rgb(picture)
    box = crop_box(*picture.size, size) if crop else None
    return np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR, box))


def crop_box(width: int, height: int, size: int) -> tuple[float, float, float, float]:
    """The part of a photo that is kept, rounded as torchvision's Resize and CenterCrop round."""

    def span(side: int) -> tuple[float, float]:
        resized = int(size * side / min(width, height))
        start = round((resized - size) / 2)
        return start * side / resized, (start + size) * side / resized

    (left, right), (top, bottom) = span(width), span(height)
    return left, top, right, bottom


def _decode(photo: Photo, size: int) -> Image.Image:
    encoded = io.BytesIO(read_bytes(photo))
    too_large = InputError(f"{photo} has over {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(encoded, formats=_FORMATS)
        if picture.width * picture.height <= MAX_PIXELS:
            picture.draft(None, (2 * size, 2 * size))  # a large JPEG decodes straight to a smaller scale
            return _upright_rgb(picture)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = "not a JPEG, PNG, WebP or like image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{photo} is a broken image ({cause}). Replace or remove it.") from error
    raise too_large


def _upright_rgb(picture: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    elif picture.mode == "F":
        picture = _from_array(np.asarray(picture))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))):
        raise InputError(f"An image array has shape {array.shape}. Give [height, width] or [height, width, 3 or 4].")
    top = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
    if not 0 <= array.min() <= array.max() <= top:
        raise InputError(f"An image array of {array.dtype} has values outside 0 to {top}. Give it as uint8.")
    return Image.fromarray(array if array.dtype == np.uint8 else np.rint(array * (255 / top)).astype(np.uint8))
