"""From a photo as people save it to the square of pixels that a backbone reads."""

import contextlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Real, UInt8
from PIL import ExifTags, Image

from transzero_jax.errors import InputError, cause
from transzero_jax.parallel.threads import each_photo

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32, 64)
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))  # by EXIF orientation


@runtime_checkable
class Photo(Protocol):
    """An encoded image, such as a `Path`, whose `str` tells a user where it is."""

    def read_bytes(self) -> bytes: ...


type AnyImage = Photo | str | os.PathLike[str] | Image.Image | np.ndarray


def read_bytes(photo: Photo) -> bytes:
    try:
        return photo.read_bytes()
    except IsADirectoryError as error:
        raise InputError(f"{photo} is a folder, where a photo is needed. Check the path.") from error
    except OSError as error:
        if isinstance(photo, Path) and os.path.islink(photo) and not os.path.exists(photo):
            raise InputError(f"{photo} is a link to {photo.readlink()}, which is missing. Fix the link.") from error
        fix = "Check the path" if isinstance(error, FileNotFoundError) else "Check its permissions and its disk"
        raise InputError(f"{photo} cannot be read ({error.strerror}). {fix}.") from error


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


def check_photos(photos: Sequence[Photo]) -> None:
    """Decodes each photo, and names all the broken ones."""
    each_photo("checking photos", lambda photo: load_pixels(photo, 16).ndim, photos)


def crop_box(width: int, height: int, size: int) -> tuple[float, float, float, float]:
    """The part of a photo that is kept, rounded as torchvision's Resize and CenterCrop round."""

    def span(side: int) -> tuple[float, float]:
        resized = int(size * side / min(width, height))
        start = round((resized - size) / 2)
        return start * side / resized, (start + size) * side / resized

    (left, right), (top, bottom) = span(width), span(height)
    return left, top, right, bottom


def _decode(photo: Photo, size: int) -> Image.Image:
    content = read_bytes(photo)
    try:
        return _upright_rgb(_loaded(content, size))
    except Image.DecompressionBombError as error:
        raise InputError(f"{photo} has over {MAX_PIXELS:,} pixels. Scale it down.") from error
    except Image.UnidentifiedImageError as error:
        fault = "is not a JPEG, PNG, HEIC or like image" if content else "is empty"
        raise InputError(f"{photo} {fault}. Save it again as JPEG, or move it elsewhere.") from error
    except MemoryError:
        raise
    except Exception as error:  # decoders report damage by many kinds of error
        raise InputError(f"{photo} is a broken image ({cause(error)}). Copy it again, or move it elsewhere.") from error


def _opened(content: bytes, size: int) -> Image.Image:
    if content[4:8] == b"ftyp" and b"avif" not in content[8:40]:
        from pillow_heif import HeifImageFile  # not registered with Pillow, which would change it for the caller

        picture: Image.Image = HeifImageFile(io.BytesIO(content))
    else:
        picture = Image.open(io.BytesIO(content), formats=_FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if picture.format in ("JPEG", "MPO"):
        picture.draft(None, (2 * size, 2 * size))  # a large one decodes straight to a smaller scale
    return picture


def _loaded(content: bytes, size: int) -> Image.Image:
    picture = _opened(content, size)
    deep = picture.mode == "RGB" and ";16" in str(getattr(picture, "tile", ""))
    try:
        picture.load()
    except OSError:
        if picture.format not in ("JPEG", "MPO"):
            raise
        # Given its end marker, a JPEG that was cut short decodes, with grey for what it lacks.
        picture = _opened(content + b"\xff\xd9", size)
        if (np.asarray(picture)[picture.height * 3 // 4 :] == 128).all():
            raise
    if deep and np.asarray(picture).max() < 64:  # Pillow keeps only the high byte of 16-bit colour
        picture.paste(_eight_bits(np.asarray(picture, np.uint16) << 8 | _low_bytes(_opened(content, size))))
    return picture


def _low_bytes(picture: Any) -> UInt8[np.ndarray, "H W 3"]:
    """Decodes 16-bit colour as if its bytes were in the other order."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    picture.tile = [
        tile._replace(
            args=swapped(tile.args) if isinstance(tile.args, str) else (swapped(tile.args[0]), *tile.args[1:])
        )
        for tile in picture.tile
    ]
    return np.asarray(picture)


def _upright_rgb(picture: Image.Image) -> Image.Image:
    picture.load()  # which turns a TIFF
    turn = None
    with contextlib.suppress(Exception):  # viewers pass over damaged metadata too
        turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    if picture.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip
        values = np.asarray(picture)
        unsigned = picture.mode == "I" and getattr(picture, "tag_v2", {339: 2}).get(339, 1) in (1, (1,))
        values = values.view(np.uint32) if unsigned else np.nan_to_num(values, posinf=0, neginf=0)
        values = values - min(values.min().item(), 0.0)
        picture = _eight_bits(np.rint(values * (255 if picture.mode == "F" and values.max() <= 1 else 1)))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB")
    return picture if turn is None else picture.transpose(turn)


def _eight_bits(values: Real[np.ndarray, "H W *channels"]) -> Image.Image:
    """Scaled from the smallest usual depth that holds the values, since cameras store 12 bits in 16."""
    depth = next(depth for depth in _DEPTHS if values.max() < 2**depth or depth == _DEPTHS[-1])
    return Image.fromarray((values // 2 ** (depth - 8)).clip(0, 255).astype(np.uint8))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))):
        raise InputError(f"An image array has shape {array.shape}. Give [height, width] or [height, width, 3 or 4].")
    whole = array.dtype.kind in "iu"
    if not (array.min() >= 0 and (whole or array.max() <= 1)):
        fault = "negative values" if whole else "values outside 0 to 1"
        raise InputError(f"An image array of {array.dtype} has {fault}. Give it as uint8, not normalised.")
    return _eight_bits(array.astype(np.uint64) if whole else np.rint(array * 255.0))
