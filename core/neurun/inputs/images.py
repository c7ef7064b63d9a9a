"""A picture as a viewer shows it, resized and scaled for a model."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from neurun.errors import InputError
from neurun.inputs.preprocessing import Preprocessing, describe, require_scaling, scaled, unscaled, wanted_shape
from neurun.ir.types import Array
from neurun.runtime.interface import TensorInfo

# Pillow reads more, but some of the others start a program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LAYOUTS = ("NHWC", "NCHW", "HWC", "CHW", "NHW", "HW")

Size = tuple[int, int]
"""Width and height."""


def read_image(file: BinaryIO, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    picture = _decoded(file)
    sizes = picture_axes(info, preprocessing)
    require_scaling(info, preprocessing)
    channels = sizes.get("C") or 1
    picture = _in_mode(picture, MODES[channels])
    region, stated_size = _view(picture.size, preprocessing)
    interpolation = Image.Resampling[(preprocessing.interpolation or "bilinear").upper()]
    picture = picture.resize(_size(stated_size, sizes["W"], sizes["H"]), interpolation, region)
    pixels = np.atleast_3d(np.asarray(picture))
    if preprocessing.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    values = scaled(pixels, info, preprocessing.scaling) if preprocessing.scaling else unscaled(pixels, info)
    return np.ascontiguousarray(np.einsum(f"NHWC->{''.join(sizes)}", values[None]))


def picture_seen(path: Path, preprocessing: Preprocessing) -> Image.Image:
    """The part of the picture that the model was given, at its own resolution."""
    with path.open("rb") as file:
        picture = _in_mode(_decoded(file), "RGB")
    left, top, right, bottom = _view(picture.size, preprocessing)[0]
    return picture.crop((math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)))


def _decoded(file: BinaryIO) -> Image.Image:
    try:
        return _upright(file)
    except UnidentifiedImageError:
        raise InputError("it is of no known format", "expected .npy, .npz, a picture or a sound") from None
    except Exception as error:  # Each of Pillow's decoders has its own.
        raise InputError(f"the picture cannot be decoded: {error}") from None


def _upright(file: BinaryIO) -> Image.Image:
    """Decoded, turned as its EXIF data says, with 8 bits a channel and not in print colours."""
    picture: Image.Image = Image.open(file, formats=FORMATS)
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode == "F" or picture.mode.startswith("I"):
        white = 1 if picture.mode == "F" else 65535
        levels = np.asarray(picture)
        if not 0 <= levels.min() <= levels.max() <= white:
            raise ValueError(f"its values run from {levels.min()} to {levels.max()}, not within 0 to {white}")
        return Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        from PIL import ImageCms

        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if inks.profile.xcolor_space == "CMYK":
            return ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(picture)
    return picture.convert("RGB") if picture.mode == "LAB" else picture


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    if picture.has_transparency_data and mode != "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def picture_axes(info: TensorInfo, preprocessing: Preprocessing) -> dict[str, int | None]:
    """The size along each of N, H, W and C that the input has, in its order."""
    shape, layout, channels = wanted_shape(info), preprocessing.layout, preprocessing.channels
    orders = [dict(zip(axes, shape, strict=True)) for axes in LAYOUTS if len(axes) == len(shape)]
    fixed = list(filter(_holds_one_picture, orders))
    free = list(filter(_holds_one_picture, (sizes | {"C": channels} for sizes in orders if sizes.get("C", 1) is None)))
    readings = [sizes for sizes in fixed if sizes.get("C", 1) == channels] or fixed or free
    if layout and len(readings) > 1:
        readings = [sizes for sizes in readings if "".join(sizes) in layout]
    if not readings or info.dtype.kind not in "fiu":
        raise InputError(f"it is a picture, but {describe(info)}", "give a .npy file of that type")
    if len(readings) > 1 and all("C" in sizes for sizes in readings):
        raise InputError(f"{describe(info)}, which could be NHWC or NCHW", "choose with --layout")
    return readings[0]


def _holds_one_picture(sizes: dict[str, int | None]) -> bool:
    return sizes.get("N") in (1, None) and sizes.get("C", 1) in MODES and 1 not in (sizes["H"], sizes["W"])


def _view(size: Size, preprocessing: Preprocessing) -> tuple[tuple[float, float, float, float], Size]:
    """The region of the picture that is left after resizing and cropping, and the size that it then has."""
    (width, height), resize, resized = size, preprocessing.resize, size
    if isinstance(resize, tuple):
        resized = resize[1], resize[0]
    elif resize:
        shorter = min(resize, (preprocessing.longest_side or math.inf) * min(size) / max(size))
        short, long = max(1, round(shorter)), int(shorter * max(size) / min(size))
        resized = (short, long) if width < height else (long, short)
    crop_height, crop_width = preprocessing.crop or resized[::-1]
    kept = min(crop_width, resized[0]), min(crop_height, resized[1])
    left, top = (resized[0] - kept[0]) // 2, (resized[1] - kept[1]) // 2
    across = (x * width / resized[0] for x in (left, left + kept[0]))
    down = (y * height / resized[1] for y in (top, top + kept[1]))
    (x0, y0), (x1, y1) = zip(across, down, strict=True)
    return (x0, y0, x1, y1), (crop_width, crop_height)


def _size(size: Size, width: int | None, height: int | None) -> Size:
    """The sides that the model fixes. A free one follows the proportions of `size`."""
    zoom = width / size[0] if width else height / size[1] if height else 1
    return width or max(1, round(size[0] * zoom)), height or max(1, round(size[1] * zoom))
