"""The XML in a 3MF archive, as objects, groups of properties and a list of what to build."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.source import Archive, reraise_as_format_error
from workbench.io.xml_input import safe_xml

Key = tuple[str, str]  # A resource's part of the archive, and its id there
Attributes = dict[str, str]

_USUAL_ROOT = "3d/3dmodel.model"
# The extensions that are read, or that leave the shape as it is
_KNOWN_NAMESPACES = ("/core/2015/02", "/production/2015/06", "/material/2015/02", "/trianglesets/2021/07")
_GROUP_ENTRIES = {"basematerials": "base", "colorgroup": "color", "texture2dgroup": "tex2coord"}


class Use(NamedTuple):
    """A build item or a component: an object, and where it goes."""

    key: Key
    matrix: np.ndarray


class Group(NamedTuple):
    """Materials, colors or UVs, as their XML elements: "base", "color" or "tex2coord"."""

    element: str
    entries: list[Attributes]


@dataclass
class Object:
    """A mesh or an assembly.

    Attributes:
        default: The group, and the index in it, for the triangles that name no property.
        properties: For each group, four numbers for each triangle that names it: its own, and its corners'
            indices in the group.
    """

    name: str
    kind: str
    default: tuple[Key, int]
    coordinates: "array[float]" = field(default_factory=lambda: array("d"))
    corners: "array[int]" = field(default_factory=lambda: array("q"))
    components: list[Use] = field(default_factory=list)
    properties: "dict[Key, array[int]]" = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


class Package:
    """The resources of an archive. Parts other than the root are parsed when something refers to them."""

    def __init__(self, archive: Archive, encoding: str) -> None:
        self._archive, self._encoding = archive, encoding
        self._unparsed = {_part_name(name): name for name in archive.names}
        self._object: Object | None = None
        self._group: Group | None = None
        self._namespaces: dict[str | None, str] = {}
        self.root = _USUAL_ROOT
        self.objects: dict[Key, Object] = {}
        self.groups: dict[Key, Group] = {}
        self.build: list[Use] = []
        self.parse("_rels/.rels", self._start_relationship)
        if self.root not in self._unparsed:
            raise FileFormatError(f"the archive has no {self.root!r}, so it is not a 3MF file")
        self.parse(self.root, partial(self._start, self.root))

    def find(self, key: Key) -> Object:
        part, number = key
        self.parse(part, partial(self._start, part))
        if key not in self.objects:
            raise FileFormatError(f"it uses object {number!r}, which {part!r} does not define")
        if not (self.objects[key].coordinates or self.objects[key].components):
            raise FileFormatError(f"object {number!r} has neither vertices nor components")
        return self.objects[key]

    def parse(self, part: str, start: Callable[[str, Attributes], None]) -> None:
        """Call `start` with each element's tag and attributes, if the part is there and not yet parsed."""
        if (name := self._unparsed.pop(part, None)) is None:
            return
        parser = self._parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = start
        parser.StartNamespaceDeclHandler = self._namespaces.__setitem__
        data = safe_xml(self._archive.read(name), self._encoding)
        self._object = None
        with reraise_as_format_error(f"{name!r} in the archive is damaged or truncated"):
            try:
                parser.Parse(data, True)
            except FileFormatError:
                raise
            except (KeyError, ValueError) as error:
                fault = f"the attribute {error} is missing" if isinstance(error, KeyError) else error
                raise FileFormatError(f"in {name!r}, line {parser.CurrentLineNumber}: {fault}") from None

    def _start_relationship(self, tag: str, attributes: Attributes) -> None:
        if tag.endswith("Relationship") and attributes.get("Type", "").endswith("/3dmodel"):
            self.root = _part_name(attributes["Target"])

    def _start(self, part: str, tag: str, attributes: Attributes) -> None:
        namespace, _, element = tag.rpartition(" ")
        current = self._object
        if element == "vertex" and current and "/slice/" not in namespace:
            current.coordinates.extend([float(attributes[axis]) for axis in "xyz"])
        elif element == "triangle" and current:
            if "p1" in attributes:
                _add_properties(current, part, attributes)
            current.corners.extend([int(attributes[corner]) for corner in ("v1", "v2", "v3")])
        elif element == "mesh" and current and current.coordinates:
            raise ValueError("this object has a second mesh")
        elif element == "component" and current:
            current.components.append(_use(part, attributes))
        elif element == "metadata" and current:
            self._collect_text(current.metadata, attributes.get("name", ""))
        elif element in ("beamlattice", "booleanshape", "displacementmesh"):
            raise _unread_extension(namespace)
        else:
            self._start_resource(part, element, attributes)

    def _start_resource(self, part: str, element: str, attributes: Attributes) -> None:
        if element == "object":
            if (key := (part, attributes["id"])) in self.objects:
                raise ValueError(f"object {key[1]!r} is defined twice")
            default = (part, attributes.get("pid", "")), int(attributes.get("pindex") or 0)
            self._object = Object(attributes.get("name", ""), attributes.get("type", "model"), default)
            self.objects[key] = self._object
        elif element in _GROUP_ENTRIES:
            self._group = self.groups[part, attributes["id"]] = Group(_GROUP_ENTRIES[element], [])
        elif self._group and element == self._group.element:
            self._group.entries.append(attributes)
        elif element == "item":
            self._object = None  # An item has metadata of its own.
            if part == self.root:
                self.build.append(_use(part, attributes))
        elif element == "model":
            for prefix in attributes.get("requiredextensions", "").split():
                if not (namespace := self._namespaces.get(prefix, prefix)).endswith(_KNOWN_NAMESPACES):
                    raise _unread_extension(namespace)

    def _collect_text(self, texts: dict[str, str], name: str) -> None:
        """Keep the text of the element that has just started. Listening all the time would be slow."""
        pieces: list[str] = []

        def end(_: str) -> None:
            texts[name] = "".join(pieces).strip()
            self._parser.CharacterDataHandler = self._parser.EndElementHandler = None

        self._parser.CharacterDataHandler, self._parser.EndElementHandler = pieces.append, end


def _add_properties(current: Object, part: str, attributes: Attributes) -> None:
    group = (part, attributes["pid"]) if "pid" in attributes else current.default[0]
    indices = [int(attributes.get(corner, attributes["p1"])) for corner in ("p1", "p2", "p3")]
    current.properties.setdefault(group, array("q")).extend([len(current.corners) // 3, *indices])


def _use(part: str, attributes: Attributes) -> Use:
    path = next((value for name, value in attributes.items() if name.endswith(" path")), part)
    matrix = np.eye(4)
    if numbers := attributes.get("transform", "").split():
        if len(numbers) != 12:
            raise ValueError(f"a transform needs 12 numbers, and this one has {len(numbers)}")
        matrix[:3] = np.reshape([*map(float, numbers)], (4, 3)).T
    return Use((_part_name(path), attributes["objectid"]), matrix)


def _part_name(path: str) -> str:
    return path.strip("/").lower()


def _unread_extension(namespace: str) -> FileFormatError:
    return FileFormatError(
        f"it needs the extension {namespace[:200]!r}, which is not read; export it as a plain mesh"
    )
