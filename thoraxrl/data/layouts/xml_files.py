"""Small XML files, within stated limits."""

from pathlib import Path
from xml.etree import ElementTree

from thoraxrl.data.limits import MAX_XML_BYTES, MAX_XML_DEPTH


class _ShallowBuilder(ElementTree.TreeBuilder):
    depth = 0

    def start(self, tag: str, attrs: dict[str, str]) -> ElementTree.Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise ValueError(f"it is nested more than {MAX_XML_DEPTH} deep")
        return super().start(tag, attrs)

    def end(self, tag: str) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)

    def doctype(self, *declaration: str | None) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand without limit")


def read_xml(path: Path) -> ElementTree.Element:
    """A ValueError says why it cannot be read."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise ValueError(f"it is larger than {MAX_XML_BYTES // 2**20} MiB")
    try:
        return ElementTree.parse(path, ElementTree.XMLParser(target=_ShallowBuilder())).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not valid XML: {error}") from None
