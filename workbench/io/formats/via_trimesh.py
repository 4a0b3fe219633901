"""The XML formats that other libraries parse: COLLADA, 3DXML and XAML."""

import re
import zipfile
from importlib.util import find_spec
from io import BytesIO
from typing import Any

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import postponing_forks
from workbench.io.assembly import Names, joined, placed, size_of
from workbench.io.colors import as_colors
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.dae import read_dae
from workbench.io.source import Source, blaming_the_file, check_unpacked
from workbench.io.text import as_utf8
from workbench.io.unpacking import Archive

# For each format, the modules that it needs, and the packages that provide them. STEP is not
# here: its converter is native code, which a damaged file crashes along with the process.
NEEDED_PACKAGES = {
    ".3dxml": {"lxml": "lxml", "networkx": "networkx"},
    ".xaml": {"lxml": "lxml"},
    ".dae": {"collada": "pycollada"},
    ".zae": {"collada": "pycollada"},
}
ENTITIES = "it declares XML entities, which can name other files or expand without limit"
_EBCDIC_ENTITY = "ENTITY".encode("cp037")
_XML_ENCODING = re.compile(rb"""[^<]{0,4}<\?xml\s[^>]*?encoding\s*=\s*["']([^"']*)["']""")
_UNICODE = re.compile(rb"(utf-?(8|16|32)|(iso-10646-)?ucs-?[24])([bl]e)?", re.IGNORECASE)
_COLLADA_NUMBERS = re.compile(rb"<float_array[^<>]*>([^<]*)")


def read_scene(source: Source) -> Contents:
    if missing := [name for module, name in NEEDED_PACKAGES[source.suffix].items() if not find_spec(module)]:
        raise FileFormatError(f"reading {source.suffix} files needs `pip install {' '.join(missing)}`")
    kind, limit = source.suffix[1:], source.limit + 8 * len(source.data)
    with blaming_the_file(f"it cannot be read as {kind.upper()}; it may be damaged or truncated"):
        if kind in ("dae", "zae"):
            return read_dae(_screened(source), limit)
        with postponing_forks():
            from trimesh.exchange.load import mesh_loaders

        # trimesh's loaders give plain arrays, before it merges or drops anything. Without a resolver they
        # open no other file.
        scene = mesh_loaders[kind](file_obj=BytesIO(_screened(source)), file_type=kind, resolver=None)
        return _assembled(scene, limit)


def _assembled(scene: dict[str, Any], limit: int) -> Contents:
    """The parts in the file's order, each once for every place that the scene's graph gives it."""
    geometry = {name: found for name, found in scene.get("geometry", {"": scene}).items() if "faces" in found}
    frames: dict[Any, np.ndarray] = {}
    places: dict[str, list[tuple[str, np.ndarray]]] = {name: [] for name in geometry}
    for edge in scene.get("graph", []):  # Parents come before their children.
        matrix = frames.get(edge.get("frame_from"), np.eye(4)) @ edge.get("matrix", np.eye(4))
        frames[edge["frame_to"]] = matrix
        if edge.get("geometry") in places:
            places[edge["geometry"]].append((str(edge["frame_to"]), matrix))
    if not any(places.values()):  # A library of parts, with no scene
        places = {name: [("", np.eye(4))] for name in geometry}

    objects = Names()
    parts = {name: _part(found, objects.index(str(name))) for name, found in geometry.items() if places[name]}
    check_unpacked(sum(size_of(part) * (len(places[name]) - 1) for name, part in parts.items()), limit)
    copies = [
        placed(part, matrix)
        for name, part in parts.items()
        for _, matrix in sorted(places[name], key=lambda place: place[0])
    ]
    return joined(copies, {"object": objects.indices})


def _part(found: dict[str, Any], label: int) -> Contents:
    """One of the geometries that a loader of trimesh returns."""
    verts = np.array(found["vertices"], np.float64)
    faces = np.array(found["faces"], np.int64) if len(found["faces"]) else no_faces()
    colors = as_colors(found.get("vertex_colors"))
    vertex_data = {} if colors is None or len(colors) != len(verts) else {"colors": colors}
    return Contents(verts, faces, vertex_data, {"object": np.full(len(faces), label)})


def _screened(source: Source) -> bytes:
    """The file, checked. The libraries unpack archives without a limit, so they get them unpacked."""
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
