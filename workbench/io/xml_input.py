"""Makes XML safe to hand to a parser."""

import re
import zipfile
from io import BytesIO

from workbench.errors import FileFormatError
from workbench.io.source import Archive, Source, reraise_as_format_error
from workbench.io.text import as_utf8

_DECLARATION = re.compile(rb"\A<\?xml\s[^>]*>")
# A declaration that can be read as ASCII is wrong if it names UTF-16 or UTF-32, so those do not match.
_DECLARED_ENCODING = re.compile(rb"""(?i)<\?xml\s[^>]*?encoding\s*=\s*["'](?!utf-?[13])([^"']*)["']""")
# No parser accepts a file that starts in another way, such as an image. The last is "<?xm" in EBCDIC.
_XML_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*<|Lo\xa7\x94")


def refuse_entities(text: bytes) -> None:
    if b"<!ENTITY" in text:
        raise FileFormatError("it declares XML entities, which can name other files or expand without limit")


def safe_xml(data: bytes, encoding: str) -> bytes:
    """An XML document in UTF-8, checked to have no entities. `encoding` applies if it declares none."""
    declared = _DECLARED_ENCODING.match(data)
    with reraise_as_format_error("it declares an encoding that cannot be read"):
        text = as_utf8(data, declared[1].decode() if declared else encoding)
    if b"\0" in text or not re.match(rb"\s*<", text):
        raise FileFormatError("it cannot be checked for XML entities: it is damaged, or needs an encoding=")
    refuse_entities(text)
    # With this declaration, the parser reads exactly the text that was checked.
    return b'<?xml version="1.0" encoding="UTF-8"?>' + _DECLARATION.sub(b"", text)


def safe_xml_or_zip(source: Source) -> bytes:
    """`safe_xml` of a file, or an archive of the same files with `safe_xml` of each XML document.

    The new archive is not compressed, because other libraries would unpack it without a limit.
    """
    if not (source.data.startswith(b"PK") or zipfile.is_zipfile(BytesIO(source.data))):
        return safe_xml(source.data, source.encoding)
    archive, output = Archive(source.data, source.max_bytes), BytesIO()
    with zipfile.ZipFile(output, "w") as file:
        for name in dict.fromkeys(archive.names):
            data = archive.read(name)
            file.writestr(name, safe_xml(data, source.encoding) if _XML_START.match(data) else data)
    return output.getvalue()
