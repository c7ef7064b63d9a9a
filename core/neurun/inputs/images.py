"""A picture as a viewer shows it, resized and scaled for a model."""

from __future__ import annotations

import io
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from neurun.errors import InputError
from neurun.inputs.preprocessing import Layout, Preprocessing, describe, stored, wanted_shape
from neurun.ir.types import Array
from neurun.runtime.interface import TensorInfo

# Pillow reads more, but some of the others start a program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LAYOUTS = ("NHWC", "NCHW", "HWC", "CHW", "NHW", "HW")


def read_image(file: BinaryIO, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    try:
        picture = _upright(file)
    except UnidentifiedImageError:
        raise InputError("it is of no known format", "expected .npy, .npz, a picture or a sound") from None
    except Exception as error:  # Each of Pillow's decoders has its own.
        raise InputError(f"the picture cannot be decoded: {error}") from None
    sizes = _axes(info, preprocessing.layout)
    channels = sizes.get("C") or 1
    picture = _in_mode(picture, MODES[channels])
    picture = picture.resize(_size(picture, sizes["W"], sizes["H"]), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture))
    if preprocessing.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    axes = "".join(sizes)
    return np.ascontiguousarray(np.einsum(f"NHWC->{axes}", _normalised(pixels, info, preprocessing)[None]))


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


def _axes(info: TensorInfo, layout: Layout | None) -> dict[str, int | None]:
    """The size along each of N, H, W and C that the input has, in its order."""
    shape = wanted_shape(info)
    readings = [dict(zip(axes, shape, strict=True)) for axes in LAYOUTS if len(axes) == len(shape)]
    readings = [sizes for sizes in readings if _holds_one_picture(sizes)]
    if layout and len(readings) > 1:
        readings = [sizes for sizes in readings if "".join(sizes) in layout]
    if not readings or info.dtype.kind not in "fiu":
        raise InputError(f"it is a picture, but {describe(info)}", "give a .npy file of that type")
    if len(readings) > 1 and all("C" in sizes for sizes in readings):
        raise InputError(f"{describe(info)}, which could be NHWC or NCHW", "choose with --layout")
    return readings[0]


def _holds_one_picture(sizes: dict[str, int | None]) -> bool:
    return sizes.get("N") in (1, None) and sizes.get("C", 1) in MODES and 1 not in (sizes["H"], sizes["W"])


def _size(picture: Image.Image, width: int | None, height: int | None) -> tuple[int, int]:
    """A free side follows the picture's proportions."""
    zoom = width / picture.width if width else height / picture.height if height else 1
    return width or max(1, round(picture.width * zoom)), height or max(1, round(picture.height * zoom))


def _normalised(pixels: Array, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    mean, std = preprocessing.mean, preprocessing.std
    if mean is None and std is None:
        if info.dtype == np.int8:
            return (pixels ^ 0x80).view(np.int8)
        if info.dtype == np.uint8 or (info.dtype.kind != "f" and not info.quantization):
            return pixels.astype(info.dtype)
        mean = std = (127.5,)
    mean, std = mean or (0,), std or (1,)
    if not {len(mean), len(std)} <= {1, pixels.shape[-1]}:
        raise InputError(f"{len(mean)} means and {len(std)} deviations do not fit {pixels.shape[-1]} channels")
    return stored((pixels - np.array(mean, np.float32)) / np.array(std, np.float32), info)
