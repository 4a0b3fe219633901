"""The material libraries (.mtl) beside OBJ files, and their images."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.forking import delay_forks
from workbench.io.files import write_atomically
from workbench.io.linked_files import TEXTURE_STATEMENT
from workbench.io.numbers import is_number
from workbench.io.text import as_utf8, decode_lossless, encode_lossless, name_after_keyword, sanitize_name

TEXTURED_MATERIAL = "mesh"  # The name that PyTorch3D gives it
_COLOR_KEYS = {b"Ka": "ambient_color", b"Kd": "diffuse_color", b"Ks": "specular_color", b"Ns": "shininess"}


class Material(NamedTuple):
    """The colors of a material by PyTorch3D's keys, and its diffuse textures, of which the last counts."""

    colors: dict[str, Tensor]
    images: list[str]


def read_materials(
    folder: Path, libraries: Sequence[str], names: Sequence[str]
) -> dict[str, Material] | None:
    """The materials called `names`, or the only one if there are no names. None without a library."""
    if names and not libraries:
        warnings.warn("No mtl file provided", stacklevel=3)
    paths = [path for library in libraries if (path := _find_file(folder, library, "Mtl"))]
    if not paths:
        return None
    materials = {name: material for path in paths for name, material in _read_library(path).items()}
    if not names and len(materials) > 1:
        raise ValueError("Multiple materials but no usemtl declarations in the obj file")
    return {name: materials[name] for name in names or materials if name in materials}


def read_images(folder: Path, materials: dict[str, Material]) -> dict[str, Tensor]:
    """Each material's texture (H, W, 3), from 0 to 1."""
    with delay_forks():
        from PIL import Image

    images = {}
    for name, material in materials.items():
        if material.images and (path := _find_file(folder, material.images[-1], "Texture")):
            with Image.open(path) as image:
                images[name] = torch.from_numpy(np.asarray(image.convert("RGB"), np.float32) / 255)
    return images


def library_name(path: Path) -> str:
    return f"{sanitize_name(path.stem)}.mtl"


def write_texture(library: Path, texture_map: Tensor) -> None:
    """A library with one material, and its image (H, W, 3) as a PNG of the same name."""
    with delay_forks():
        from PIL import Image

    # Truncated rather than rounded, so that the pixels are PyTorch3D's
    pixels = (texture_map.detach().cpu().float() * 255).nan_to_num().clamp(0, 255).to(torch.uint8)
    Image.fromarray(pixels.numpy()).save(png := io.BytesIO(), "PNG")
    image = library.with_suffix(".png")
    write_atomically([png.getvalue()], image)
    write_atomically([encode_lossless(f"newmtl {TEXTURED_MATERIAL}\nmap_Kd {image.name}\n")], library)


def _find_file(folder: Path, name: str, kind: str) -> Path | None:
    if (path := folder / name.replace("\\", "/")).is_file():
        return path
    warnings.warn(f"{kind} file does not exist: {path}", stacklevel=4)
    return None


def _read_library(path: Path) -> dict[str, Material]:
    materials, material = {}, Material({}, [])
    for line in as_utf8(path.read_bytes()).splitlines():
        keyword, *words = line.split() or [b""]
        if keyword == b"newmtl":
            material = materials[name_after_keyword(line)] = Material({}, [])
        elif keyword == b"map_Kd" and (statement := TEXTURE_STATEMENT.match(line)):
            material.images.append(decode_lossless(statement[2]))
        elif keyword in _COLOR_KEYS:
            values = [float(word.replace(b",", b".")) for word in words[:3] if is_number(word)]
            material.colors[_COLOR_KEYS[keyword]] = torch.tensor(values, dtype=torch.float32)
    return materials
