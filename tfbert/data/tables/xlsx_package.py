"""The parts of an .xlsx file, which is a zip archive of XML documents (ECMA-376)."""

import io
import posixpath
import re
import shutil
import zipfile
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

_CONTENT_TYPES = "[Content_Types].xml"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >]")


@dataclass(frozen=True)
class Relationship:
    """A link from one part of the package to another."""

    id: str
    type: str  # the last word of its URL, such as "worksheet" or "comments"
    part: str


class XlsxPackage:
    """A workbook in which single parts can be edited. All others are saved byte for byte."""

    def __init__(self, content: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        # The format ignores case in the names of parts.
        self._names = {name.lower(): name for name in self._archive.namelist()}
        self._documents: dict[str, Element] = {}
        self._replacements: dict[str, bytes | None] = {}  # None removes the part
        self.workbook = self.find_related("", "officeDocument")[0]

    def read(self, part: str) -> bytes:
        """Returns a part's bytes as they were given, without any edits."""
        return self._archive.read(part)

    def edit(self, part: str) -> Element:
        """Returns the part's XML. Changes to it are saved."""
        if part not in self._documents:
            self._documents[part] = parse_xml(self.read(part))
        return self._documents[part]

    def replace(self, part: str, content: bytes) -> None:
        """Sets the bytes that are saved for a part."""
        self._replacements[part] = content

    def find_sheets(self) -> dict[str, str]:
        """Returns the part of each sheet, by the sheet's name."""
        parts = {link.id: link.part for link in self._read_relationships(self.workbook)}
        sheets = {}
        for sheet in find_all(parse_xml(self.read(self.workbook)), "sheet"):
            for attribute, value in sheet.attrib.items():
                if attribute.endswith(":id") and value in parts:
                    sheets[sheet.attrib["name"]] = parts[value]
        return sheets

    def find_related(self, part: str, type_: str) -> list[str]:
        """Returns the parts of one type that belong to a part, such as a sheet's comments."""
        return [link.part for link in self._read_relationships(part) if link.type == type_]

    def remove_from_workbook(self, type_: str) -> int:
        """Removes the workbook's parts of one type with their listings, and counts them."""
        removed = [link for link in self._read_relationships(self.workbook) if link.type == type_]
        for relationship in removed:
            self._replacements[relationship.part] = None
            listed = self.edit(self._find_part(_name_relationships_part(self.workbook)))
            listed[:] = [entry for entry in listed if entry.get("Id") != relationship.id]
            self._remove_content_type(relationship.part)
        return len(removed)

    def set_content_type(self, part: str, content_type: str) -> None:
        """Sets the media type under which a part is listed."""
        self._remove_content_type(part)
        types = self.edit(_CONTENT_TYPES)
        add_child(types, "Override", PartName=f"/{part}", ContentType=content_type)

    def save(self, file: IO[bytes]) -> None:
        """Writes the package with all of its edits."""
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as output:
            for info in self._archive.infolist():
                part = info.filename
                replacement = self._replacements.get(part)
                if part in self._documents:
                    output.writestr(part, _serialize_xml(self._documents[part]))
                elif part not in self._replacements:
                    is_large = info.file_size > zipfile.ZIP64_LIMIT
                    with output.open(part, "w", force_zip64=is_large) as copy:
                        shutil.copyfileobj(self._archive.open(info), copy)
                elif replacement is not None:
                    output.writestr(part, replacement)

    def _remove_content_type(self, part: str) -> None:
        types = self.edit(_CONTENT_TYPES)
        types[:] = [entry for entry in types if entry.get("PartName") != f"/{part}"]

    def _find_part(self, name: str) -> str:
        return self._names.get(name.lower(), "")

    def _read_relationships(self, part: str) -> list[Relationship]:
        listing = self._find_part(_name_relationships_part(part))
        if not listing:
            return []
        relationships = []
        for entry in parse_xml(self.read(listing)):
            path = posixpath.join("/", posixpath.dirname(part), entry.attrib["Target"])
            target = self._find_part(posixpath.normpath(path).lstrip("/"))
            if target:  # a link to the web has no part
                type_ = entry.attrib["Type"].rpartition("/")[2]
                relationships.append(Relationship(entry.attrib["Id"], type_, target))
        return relationships


def _name_relationships_part(part: str) -> str:
    """Returns the name of the part that lists another part's relationships."""
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def has_formulas(sheet_xml: bytes) -> bool:
    """Tells whether a sheet has any formula, without the time that parsing it would take."""
    return _FORMULA_TAG.search(sheet_xml) is not None


def parse_xml(content: bytes) -> Element:
    """Parses XML, and leaves its namespace prefixes as they are.

    ElementTree's own parser would rename them and drop unused ones. Excel refuses such a file,
    because it lists prefixes in the value of `mc:Ignorable`.
    """
    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(content, True)
    return builder.close()


def _serialize_xml(root: Element) -> bytes:
    text = ElementTree.tostring(root, encoding="unicode")
    # A parser would read a bare carriage return as a line feed.
    return (_DECLARATION + text.replace("\r", "&#13;")).encode()


def build_tag(element: Element, name: str) -> str:
    """Returns the tag `name` with the element's own namespace prefix."""
    prefix, colon, _ = element.tag.rpartition(":")
    return f"{prefix}{colon}{name}"


def find_all(element: Element, name: str) -> list[Element]:
    """Returns all descendants with the tag `name`, in the element's own namespace."""
    return list(element.iter(build_tag(element, name)))


def add_child(parent: Element, tag: str, /, **attributes: str) -> Element:
    """Appends a new element in the parent's own namespace, and returns it."""
    return ElementTree.SubElement(parent, build_tag(parent, tag), attributes)
