"""OBJ files, with their normals, texture coordinates and materials in PyTorch3D's indexed form."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.checkpoints import old_name_getter
from workbench.compat._arguments import as_faces, check_tensor
from workbench.compat.io._files import (
    check_file,
    mesh_to_save,
    name_file_in_errors,
    reject_options,
    reject_path_manager,
    round_decimals,
)
from workbench.compat.io._materials import (
    TEXTURED_MATERIAL,
    library_name,
    read_images,
    read_materials,
    write_texture,
)
from workbench.compat.structures import Meshes
from workbench.io.contents import Contents, no_faces
from workbench.io.files import File, file_path, write_atomically, write_file_object
from workbench.io.formats.obj.reader import IndexedAttribute, read_indexed_obj
from workbench.io.formats.obj.writer import encode_obj
from workbench.io.load import open_source
from workbench.io.precision import cast_vertices
from workbench.io.save import defect_warnings, save

_ATLAS_ADVICE = "Use aux.verts_uvs, faces.textures_idx and aux.texture_images."

__getattr__ = old_name_getter(__name__)  # For a class in the pickles of release 0.1.0.


class Faces(NamedTuple):
    verts_idx: Tensor
    normals_idx: Tensor
    textures_idx: Tensor
    materials_idx: Tensor


class Properties(NamedTuple):
    normals: Tensor | None
    verts_uvs: Tensor | None
    material_colors: dict[str, dict[str, Tensor]] | None
    texture_images: dict[str, Tensor] | None
    texture_atlas: None


def load_obj(
    f: File,
    load_textures: bool = True,
    create_texture_atlas: bool = False,
    texture_atlas_size: int = 4,
    texture_wrap: str | None = "repeat",
    device: torch.device | str = "cpu",
    path_manager: None = None,
) -> tuple[Tensor, Faces, Properties]:
    """Read a path or an open file. Asking for an atlas raises NotImplementedError.

    Returns:
        verts: (V, 3).
        faces: `verts_idx`, `normals_idx` and `textures_idx` (F, 3), and `materials_idx` (F,), which counts
            materials in the order of their first use. An index that the file does not give is -1.
        aux: `normals` (N, 3) and `verts_uvs` (T, 2). With `load_textures`, also `material_colors` and
            `texture_images` (H, W, 3) by material, from the library beside the file, or for an open file
            in the working directory. What the file lacks is None.
    """
    reject_options("load_obj", _ATLAS_ADVICE, create_texture_atlas=create_texture_atlas or None)
    reject_path_manager("load_obj", path_manager)
    verts, contents, attributes = _read_obj("load_obj", f)
    names = contents.metadata.get("material", ())
    materials_idx = contents.face_data["material"] if names and "material" in contents.face_data else -1
    folder = path.parent if (path := file_path(f)) else Path()
    colors, images = None, None
    materials = read_materials(folder, contents.metadata.get("mtllib", ()), names) if load_textures else None
    if materials is not None:
        colors = {
            name: {key: values.to(device) for key, values in material.colors.items()}
            for name, material in materials.items()
        }
        images = read_images(folder, materials)
        if materials and not names:  # The library's only material is that of every face.
            materials_idx = 0

    def on_device(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device)

    tables = {name: on_device(attribute.values) for name, attribute in attributes.items()}
    indices = [
        attributes[name].indices if name in attributes else np.full_like(contents.faces, -1)
        for name in ("normals", "uv")
    ]
    if any(attribute.indices.max(initial=0) >= len(attribute.values) for attribute in attributes.values()):
        warnings.warn("Faces have invalid indices", stacklevel=2)
    faces = Faces(*map(on_device, [contents.faces, *indices, np.full(len(contents.faces), materials_idx)]))
    aux = Properties(tables.get("normals"), tables.get("uv"), colors, images, texture_atlas=None)
    return verts.to(device), faces, aux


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
    reject_options(name, _ATLAS_ADVICE, create_texture_atlas=create_texture_atlas or None)
    reject_path_manager(name, path_manager)
    loaded = [_read_obj(name, f) for f in files]
    if load_textures and any("mtllib" in contents.metadata for _, contents, _ in loaded):
        warnings.warn(
            f"{name}: the Meshes of workbench.compat have no textures. Pass load_textures=False, "
            "get the textures from load_obj, or use PyTorch3D's own function if you render them.",
            stacklevel=2,
        )
    device = "cpu" if device is None else device
    return Meshes(
        [verts.to(device) for verts, _, _ in loaded],
        [torch.from_numpy(contents.faces).to(device) for _, contents, _ in loaded],
    )


def save_obj(
    f: File,
    verts: Tensor,
    faces: Tensor,
    decimal_places: int | None = None,
    path_manager: None = None,
    *,
    normals: Tensor | None = None,
    faces_normals_idx: Tensor | None = None,
    verts_uvs: Tensor | None = None,
    faces_uvs: Tensor | None = None,
    texture_map: Tensor | None = None,
) -> None:
    """Write verts (V, 3) and faces (F, 3) to a path or an open file, with every digit unless rounded.

    Args:
        normals: (N, 3), which `faces_normals_idx` (F, 3) indexes. A face with -1 has none.
        verts_uvs: (T, 2), which `faces_uvs` (F, 3) indexes likewise.
        texture_map: (H, W, 3) from 0 to 1. It becomes a .png and a .mtl with the file's name, which
            replace any that are there.
    """
    reject_path_manager("save_obj", path_manager)
    check_file("save_obj", f, "write")
    mesh = mesh_to_save("save_obj", verts, faces, decimal_places)
    corners = no_faces() if mesh.faces is None else mesh.faces.numpy()
    if (normals is None) != (faces_normals_idx is None):
        raise ValueError("save_obj: 'normals' and 'faces_normals_idx' must both be None or neither.")
    attributes = {}
    if normals is not None and faces_normals_idx is not None:
        check_tensor("save_obj", "normals", normals, "N", 3)
        check_tensor("save_obj", "faces_normals_idx", faces_normals_idx, len(corners), 3)
        attributes["normals"] = _as_attribute(normals, faces_normals_idx, decimal_places)
    if verts_uvs is not None and faces_uvs is not None:
        check_tensor("save_obj", "verts_uvs", verts_uvs, "T", 2)
        check_tensor("save_obj", "faces_uvs", faces_uvs, len(corners), 3)
        attributes["uv"] = _as_attribute(verts_uvs, faces_uvs, decimal_places)
    elif any(given is not None for given in (verts_uvs, faces_uvs, texture_map)):
        warnings.warn("save_obj: no texture is saved without both verts_uvs and faces_uvs.", stacklevel=2)
    if not attributes:
        save(mesh, f, format="obj", overwrite=True)  # PyTorch3D always overwrites.
        return

    contents, library = Contents(mesh.verts.double().numpy(), corners, {}), None
    if texture_map is not None and "uv" in attributes:
        library = _library_path(f, texture_map)
        contents = contents._replace(
            face_data={"material": np.zeros(len(corners), np.int64)},
            metadata={"mtllib": (library.name,), "material": (TEXTURED_MATERIAL,)},
        )
    for message in defect_warnings(mesh):
        warnings.warn(f"save_obj: {message}", stacklevel=2)
    chunks, _ = encode_obj(contents, attributes)
    if path := file_path(f):
        write_atomically(chunks, path)
    else:
        write_file_object("save_obj", chunks, f, is_text=True)
    if library and texture_map is not None:
        write_texture(library, texture_map)


def _read_obj(function: str, f: File) -> tuple[Tensor, Contents, dict[str, IndexedAttribute]]:
    """The vertices as `wb.load` gives them, and the rest as the reader does."""
    check_file(function, f, "read")
    with name_file_in_errors(f), np.errstate(all="ignore"):
        contents, attributes = read_indexed_obj(open_source(f, "obj"))
        return cast_vertices([contents.verts], None)[0], contents, attributes


def _as_attribute(rows: Tensor, indices: Tensor, decimal_places: int | None) -> IndexedAttribute:
    rows = rows.detach().cpu().to(torch.promote_types(rows.dtype, torch.float32))
    indices = as_faces("save_obj", indices.detach(), torch.device("cpu"))
    return IndexedAttribute(round_decimals("save_obj", rows, decimal_places).numpy(), indices.numpy())


def _library_path(f: File, texture_map: Tensor) -> Path:
    """Where the material library for a texture goes. Raises if the texture cannot be saved."""
    check_tensor("save_obj", "texture_map", texture_map, "H", "W", 3)
    if texture_map.numel() == 0:
        raise ValueError("save_obj: texture_map has no pixels.")
    if (path := file_path(f)) is None:
        raise ValueError("save_obj: texture_map is saved beside the file, so f must be a path.")
    return path.with_name(library_name(path))
