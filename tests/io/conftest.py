import struct
import tracemalloc

import pytest

import workbench as wb


@pytest.fixture
def read(tmp_path):
    """Load text or bytes as if they were a file with this extension."""

    def read(extension, content, **options):
        path = tmp_path / f"mesh.{extension}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return wb.load(path, **options)

    return read


@pytest.fixture
def refusal(read):
    """Check that a file is refused for a cause, on a line, and with next to no memory used."""

    def refusal(extension, content, cause, line=None, most_bytes=3e6, **options):
        with pytest.raises(wb.FileFormatError, match=cause) as error:
            read(extension, content, **options)
        assert error.value.line == line
        tracemalloc.start()  # The second time, since the first may import a library.
        try:
            with pytest.raises(wb.FileFormatError):
                read(extension, content, **options)
            assert tracemalloc.get_traced_memory()[1] < most_bytes
        finally:
            tracemalloc.stop()

    return refusal


@pytest.fixture(params=["ascii", "binary_little_endian", "binary_big_endian"])
def ply(request):
    """Write a PLY file in each encoding, from {element: (comma-separated properties, rows)}."""
    codes = {"char": "b", "uchar": "B", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
    order = "<" if "little" in request.param else ">"

    def typed(properties, row):
        for declaration, value in zip(properties, row, strict=True):
            types = declaration.split()[:-1]
            if types[0] == "list":
                yield from [(types[1], len(value)), *((types[2], item) for item in value)]
            else:
                yield types[0], value

    def ply(**elements):
        header, body = f"ply\nformat {request.param} 1.0\ncomment end_header is below\n", b""
        for name, (properties, rows) in elements.items():
            properties = properties.split(", ")
            header += f"element {name} {len(rows)}\n" + "".join(f"property {line}\n" for line in properties)
            for row in rows:
                values = list(typed(properties, row))
                if request.param == "ascii":
                    body += " ".join(str(value) for _, value in values).encode() + b"\n"
                else:
                    body += b"".join(struct.pack(order + codes[kind], value) for kind, value in values)
        return f"{header}end_header\n".encode() + body

    return ply
