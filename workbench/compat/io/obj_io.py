"""The vertices and faces of OBJ files."""

import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from workbench.compat.io._files import (
    File,
    as_stored,
    contents_of,
    read,
    refuse_given,
    refuse_path_manager,
    write,
)
from workbench.compat.structures import Meshes
from workbench.io.text import plain_text

_ADVICE = 'wb.load and wb.save keep "normals", "uv" and "colors" that belong to vertices, in vertex_data.'


class Faces(NamedTuple):
    verts_idx: Tensor
    normals_idx: Any
    textures_idx: Any
    materials_idx: Any


class Properties(NamedTuple):
    normals: Any
    verts_uvs: Any
    material_colors: Any
    texture_images: Any
    texture_atlas: None


class _Unread:
    """Stands for something that the file has and we do not read, where None would say that it has none."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}: not read by workbench.compat>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"load_obj: workbench.compat does not read {self._name}. {_ADVICE}")

    __getitem__ = __len__ = __bool__ = __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cls("normals, texture coordinates or materials")._refuse()


def load_obj(
    f: File,
    load_textures: bool = True,
    create_texture_atlas: bool = False,
    texture_atlas_size: int = 4,
    texture_wrap: str | None = "repeat",
    device: torch.device | str = "cpu",
    path_manager: None = None,
) -> tuple[Tensor, Faces, Properties]:
    """`wb.load` of a path or an open file: verts (V, 3), faces with `verts_idx` (F, 3), and aux.

    The other fields are for normals, texture coordinates and materials. Where the file has none, they are
    None or -1. Otherwise they raise NotImplementedError when used, as asking for an atlas does at once.
    """
    refuse_given("load_obj", _ADVICE, create_texture_atlas=create_texture_atlas or None)
    refuse_path_manager("load_obj", path_manager)
    data = contents_of("load_obj", f)
    verts, faces = (part.to(device) for part in read("load_obj", f, ".obj", data))
    text = b"\n" + plain_text(data)

    def field(name: str, keyword: bytes, absent: Tensor | None = None) -> Any:
        present = keyword in text and re.search(rb"\n *" + keyword + b" ", text)
        return _Unread(name) if present else absent

    indices = Faces(
        faces,
        field("normals_idx", b"vn", torch.full_like(faces, -1)),
        field("textures_idx", b"vt", torch.full_like(faces, -1)),
        field("materials_idx", b"usemtl", faces.new_full((len(faces),), -1)),
    )
    colors, images = (
        field(name, b"mtllib") if load_textures else None for name in ("material_colors", "texture_images")
    )
    return (
        verts,
        indices,
        Properties(field("normals", b"vn"), field("verts_uvs", b"vt"), colors, images, None),
    )


def load_objs_as_meshes(
    files: Iterable[File],
    device: torch.device | str | None = None,
    load_textures: bool = True,
    create_texture_atlas: bool = False,
    texture_atlas_size: int = 4,
    texture_wrap: str | None = "repeat",
    path_manager: None = None,
) -> Meshes:
    """The vertices and faces of some files, as one batch.

    It has no textures, so a file with materials gives a warning unless `load_textures` is off.
    """
    name = "load_objs_as_meshes"
    if isinstance(files, str) or hasattr(files, "read") or not isinstance(files, Iterable):
        raise TypeError(f"{name}: files must be a list. For one file, pass [file].")
    refuse_given(name, _ADVICE, create_texture_atlas=create_texture_atlas or None)
    refuse_path_manager(name, path_manager)
    loaded = [load_obj(f, load_textures, device="cpu" if device is None else device) for f in files]
    if any(aux.material_colors is not None for _, _, aux in loaded):
        warnings.warn(
            f"{name}: workbench.compat reads no materials, so these meshes have no textures. "
            "Pass load_textures=False, or use PyTorch3D's own function if you render them.",
            stacklevel=2,
        )
    return Meshes([verts for verts, _, _ in loaded], [faces.verts_idx for _, faces, _ in loaded])


def save_obj(
    f: File,
    verts: Tensor,
    faces: Tensor,
    decimal_places: int | None = None,
    path_manager: None = None,
    *,
    normals: None = None,
    faces_normals_idx: None = None,
    verts_uvs: None = None,
    faces_uvs: None = None,
    texture_map: None = None,
) -> None:
    """`wb.save` of verts (V, 3) and faces (F, 3) to a path or an open file, with every digit unless rounded.

    Normals and textures raise NotImplementedError.
    """
    refuse_given("save_obj", _ADVICE, normals=normals, faces_normals_idx=faces_normals_idx)
    refuse_given("save_obj", _ADVICE, verts_uvs=verts_uvs, faces_uvs=faces_uvs, texture_map=texture_map)
    refuse_path_manager("save_obj", path_manager)
    write("save_obj", f, ".obj", as_stored("save_obj", verts, faces, decimal_places))
