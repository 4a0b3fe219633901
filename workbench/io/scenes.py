"""The formats that trimesh reads: the parts of a scene, put in their places and joined into one mesh."""

import re
import zipfile
from importlib.util import find_spec
from io import BytesIO
from typing import Any

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.colors import as_colors
from workbench.io.contents import Contents, no_faces
from workbench.io.properties import widened
from workbench.io.source import Source, blaming_the_file, check_unpacked
from workbench.io.text import as_utf8
from workbench.io.unpacking import Archive
from workbench.mesh import Mesh, MeshBatch

# For each format, the modules that trimesh needs, and the packages that provide them. STEP is not
# here: its converter is native code, which a damaged file crashes along with the process.
NEEDED_PACKAGES = {
    ".3dxml": {"lxml": "lxml", "networkx": "networkx"},
    ".xaml": {"lxml": "lxml"},
    ".dae": {"collada": "pycollada"},
    ".zae": {"collada": "pycollada"},
}
_OPTIONS: dict[str, dict[str, bool]] = {
    ".dae": {"ignore_broken": False},
    ".zae": {"ignore_broken": False},
}
ENTITIES = "it declares XML entities, which can name other files or expand without limit"
_EBCDIC_ENTITY = "ENTITY".encode("cp037")
_XML_ENCODING = re.compile(rb"""[^<]{0,4}<\?xml\s[^>]*?encoding\s*=\s*["']([^"']*)["']""")
_UNICODE = re.compile(rb"(utf-?(8|16|32)|(iso-10646-)?ucs-?[24])([bl]e)?", re.IGNORECASE)
_COLLADA_NUMBERS = re.compile(rb"<float_array[^<>]*>([^<]*)")


def read_scene(source: Source) -> Contents:
    if missing := [name for module, name in NEEDED_PACKAGES[source.suffix].items() if not find_spec(module)]:
        raise FileFormatError(f"reading {source.suffix} files needs `pip install {' '.join(missing)}`")
    from trimesh.exchange.load import mesh_loaders

    kind = source.suffix[1:]
    with blaming_the_file(f"trimesh cannot read it as {kind.upper()}; it may be damaged or truncated"):
        # trimesh's loaders give plain arrays, before it merges or drops anything. Without a resolver they
        # open no other file.
        file, options = BytesIO(_screened(source)), _OPTIONS.get(source.suffix, {})
        scene = mesh_loaders[kind](file_obj=file, file_type=kind, resolver=None, **options)
        geometry = scene.get("geometry", {"": scene})
        parts = {name: part(found, _colors(found)) for name, found in geometry.items() if "faces" in found}
        return joined(parts, scene.get("graph", []), source.limit + 8 * len(source.data))


def part(found: dict[str, Any], vertex_data: dict[str, np.ndarray]) -> Contents:
    """One of the geometries that a loader of trimesh returns."""
    verts = np.array(found["vertices"], np.float64)
    faces = np.array(found["faces"], np.int64) if len(found["faces"]) else no_faces()
    return Contents(verts, faces, vertex_data)


def joined(parts: dict[str, Contents], graph: list[dict[str, Any]], limit: int) -> Contents:
    """The parts in the file's order, each once for every place that the scene's graph gives it."""
    frames: dict[Any, np.ndarray] = {}
    places: dict[str, list[tuple[str, np.ndarray]]] = {name: [] for name in parts}
    for edge in graph:  # Parents come before their children.
        matrix = frames.get(edge.get("frame_from"), np.eye(4)) @ edge.get("matrix", np.eye(4))
        frames[edge["frame_to"]] = matrix
        if edge.get("geometry") in places:
            places[edge["geometry"]].append((str(edge["frame_to"]), matrix))
    if not any(places.values()):  # A library of parts, with no scene
        places = {name: [("", np.eye(4))] for name in parts}
    if not parts:
        raise FileFormatError("the file holds no triangles or points")
    sizes = {
        name: sum(x.nbytes for x in (p.verts, p.faces, *p.vertex_data.values())) for name, p in parts.items()
    }
    check_unpacked(sum(sizes[name] * (len(places[name]) - 1) for name in parts), limit)

    # Packing keeps an index that is out of range in its own part from reaching the next one.
    whole = MeshBatch(
        _placed(parts[name], matrix)
        for name in parts
        for _, matrix in sorted(places[name], key=lambda place: place[0])
    )
    vertex_data = {name: values.numpy() for name, values in whole.vertex_data.items()}
    if (colors := vertex_data.get("colors")) is not None and not (colors[:, 3] < 1).any():
        vertex_data["colors"] = colors[:, :3]
    assert whole.faces is not None
    return Contents(whole.verts.numpy(), whole.faces.numpy(), vertex_data)


def _placed(contents: Contents, matrix: np.ndarray) -> Mesh:
    verts, faces, vertex_data = contents.verts, contents.faces, contents.vertex_data
    vertex_data = {name: widened(values) for name, values in vertex_data.items()}
    if (colors := vertex_data.get("colors")) is not None and colors.shape[1] == 3:
        vertex_data["colors"] = np.pad(colors, [(0, 0), (0, 1)], constant_values=1)
    linear = matrix[:3, :3]
    if not np.array_equal(linear, np.eye(3)):  # Multiplying would spread one NaN to all three coordinates.
        verts, is_mirror = verts @ linear.T, np.linalg.det(linear) < 0
        faces = faces[:, ::-1] if is_mirror else faces
        if "normals" in vertex_data:
            cofactors = np.cross(linear[[1, 2, 0]], linear[[2, 0, 1]]) * (-1 if is_mirror else 1)
            normals = vertex_data["normals"] @ cofactors.T
            lengths = np.linalg.norm(normals, axis=1, keepdims=True)
            vertex_data["normals"] = (normals / np.where(lengths > 0, lengths, 1)).astype(np.float32)
    return Mesh(verts + matrix[:3, 3] if matrix[:3, 3].any() else verts, faces, vertex_data=vertex_data)


def _colors(found: dict[str, Any]) -> dict[str, np.ndarray]:
    colors = as_colors(found.get("vertex_colors"))
    return {} if colors is None or len(colors) != len(found["vertices"]) else {"colors": colors}


def _screened(source: Source) -> bytes:
    """The file, checked. trimesh unpacks archives without a limit, so it gets them unpacked."""
    if not (source.data.startswith(b"PK") or zipfile.is_zipfile(BytesIO(source.data))):
        return _checked(source.data)
    archive, stored = Archive(source.data, source.limit), BytesIO()
    with zipfile.ZipFile(stored, "w") as file:
        for name in dict.fromkeys(archive.names):
            file.writestr(name, _checked(archive.read(name)))
    return stored.getvalue()


def _markup(data: bytes) -> bytes:
    """A document with its markup in ASCII. XML names its own encoding, and the parser obeys that."""
    narrow = data.replace(b"\0", b"")  # Enough for UTF-16 and UTF-32, with or without a byte order mark
    declaration = _XML_ENCODING.match(narrow)
    if declaration is None or _UNICODE.fullmatch(declaration[1]):
        return narrow
    with blaming_the_file("it declares an encoding that cannot be read"):
        return narrow + as_utf8(narrow[declaration.end() :], declaration[1].decode())


def _checked(data: bytes) -> bytes:
    text = _markup(data)
    if b"<!ENTITY" in text or _EBCDIC_ENTITY in text:
        raise FileFormatError(ENTITIES)
    if any(b"nan" in numbers.lower() for numbers in _COLLADA_NUMBERS.findall(text)):
        raise FileFormatError(
            "it holds NaN, which the COLLADA reader would turn into 0; export it as PLY or OBJ"
        )
    return data
