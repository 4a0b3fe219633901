"""The 3MF reader.

trimesh's drops geometry without a word: objects that are missing or lie in another part of the archive,
copies that share a part number, and the later copies of nested assemblies.
"""

from array import array
from typing import Any, NamedTuple
from xml.parsers import expat

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.scenes import ENTITIES, joined
from workbench.io.source import Source, blaming_the_file, check_unpacked
from workbench.io.unpacking import Archive

_USUAL_ROOT = "3d/3dmodel.model"
_BYTES_PER_COPY = 1024  # About what placing one takes, however small its mesh


class _Use(NamedTuple):
    """A build item or a component: an object, by its part of the archive and its id, and where it goes."""

    key: tuple[str, str]
    matrix: np.ndarray


class _Object(NamedTuple):
    coordinates: "array[float]"
    corners: "array[int]"
    components: list[_Use]


def read_3mf(source: Source) -> Contents:
    """The objects that the file builds, in their places. Its unit is not applied."""
    package, limit = _Package(Archive(source.data, source.limit)), source.limit + 8 * len(source.data)
    graph: list[dict[str, Any]] = []
    pending: list[tuple[_Use, tuple[tuple[str, str], ...]]] = [(use, ()) for use in reversed(package.build)]
    while pending:
        (key, matrix), assemblies = pending.pop()
        found = package.find(key)
        if key in assemblies:
            raise FileFormatError(f"object {key[1]!r} is a component of itself")
        graph.append({"frame_to": f"{len(graph):012}", "matrix": matrix, "geometry": str(key)})
        check_unpacked(len(graph) * _BYTES_PER_COPY, limit)
        for use in reversed(found.components):
            pending.append((use._replace(matrix=matrix @ use.matrix), (*assemblies, key)))
    parts = {
        str(key): Contents(np.array(coordinates).reshape(-1, 3), np.array(corners).reshape(-1, 3), {})
        for key, (coordinates, corners, _) in package.objects.items()
        if coordinates
    }
    return joined(parts, graph, limit)


class _Package:
    """The objects of an archive. Parts other than the root are parsed when something refers to them."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._unparsed = {_part_name(name): name for name in archive.names}
        self._root = _USUAL_ROOT
        self._object: _Object | None = None
        self.objects: dict[tuple[str, str], _Object] = {}
        self.build: list[_Use] = []
        self._parse("_rels/.rels")
        if self._root not in self._unparsed:
            raise FileFormatError(f"the archive has no {self._root!r}, so it is not a 3MF file")
        self._parse(self._root)

    def find(self, key: tuple[str, str]) -> _Object:
        part, number = key
        self._parse(part)
        if key not in self.objects:
            raise FileFormatError(f"it uses object {number!r}, which {part!r} does not define")
        if not (self.objects[key].coordinates or self.objects[key].components):
            raise FileFormatError(f"object {number!r} has neither vertices nor components")
        return self.objects[key]

    def _parse(self, part: str) -> None:
        if (name := self._unparsed.pop(part, None)) is None:
            return
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = lambda tag, attributes: self._start(part, tag, attributes)
        parser.EntityDeclHandler = _refuse_entities
        data, self._object = self._archive.read(name), None
        with blaming_the_file(f"{name!r} in the archive is damaged or truncated"):
            try:
                parser.Parse(data, True)
            except FileFormatError:
                raise
            except (KeyError, ValueError) as error:
                fault = f"the attribute {error} is missing" if isinstance(error, KeyError) else error
                raise FileFormatError(f"in {name!r}, line {parser.CurrentLineNumber}: {fault}") from None

    def _start(self, part: str, tag: str, attributes: dict[str, str]) -> None:
        namespace, _, element = tag.rpartition(" ")
        current = self._object
        if element == "vertex" and current and "/slice/" not in namespace:
            current.coordinates.extend([float(attributes[axis]) for axis in "xyz"])
        elif element == "triangle" and current:
            current.corners.extend([int(attributes[corner]) for corner in ("v1", "v2", "v3")])
        elif element == "mesh" and current and current.coordinates:
            raise ValueError("this object has a second mesh")
        elif element == "component" and current:
            current.components.append(_use(part, attributes))
        elif element == "object":
            if (key := (part, attributes["id"])) in self.objects:
                raise ValueError(f"object {key[1]!r} is defined twice")
            self._object = self.objects[key] = _Object(array("d"), array("q"), [])
        elif element == "item" and part == self._root:
            self.build.append(_use(part, attributes))
        elif element == "Relationship" and attributes.get("Type", "").endswith("/3dmodel"):
            self._root = _part_name(attributes["Target"])


def _use(part: str, attributes: dict[str, str]) -> _Use:
    path = next((value for name, value in attributes.items() if name.endswith(" path")), part)
    matrix = np.eye(4)
    if numbers := attributes.get("transform", "").split():
        if len(numbers) != 12:
            raise ValueError(f"a transform needs 12 numbers, and this one has {len(numbers)}")
        matrix[:3] = np.reshape([*map(float, numbers)], (4, 3)).T
    return _Use((_part_name(path), attributes["objectid"]), matrix)


def _part_name(path: str) -> str:
    return path.strip("/").lower()


def _refuse_entities(*_: object) -> None:
    raise FileFormatError(ENTITIES)
