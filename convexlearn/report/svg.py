"""From the file that matplotlib writes to a small element that can share a page with others."""

import re
from collections.abc import Callable
from xml.etree import ElementTree

from convexlearn.html.markup import Html

_LINK = "{http://www.w3.org/1999/xlink}href"
_DECIMAL = re.compile(r"-?\d+\.\d+")
_URL = re.compile(r"(?<=url\(#)[^)]+")
_FAMILY = re.compile(r"font-family:[^;]*;?\s*|(?<=px) '[^;]*")


def inlined(document: str, key: str, label: str) -> Html:
    """Return an SVG document as an element that fills its container and takes the page's font.

    Its ids begin with `key`, and a screen reader says its `label`.
    """
    root = ElementTree.fromstring(document)
    new_ids: dict[str, str] = {}

    def renamed(old_id: str) -> str:
        return new_ids.setdefault(old_id, f"{key}-{len(new_ids)}")

    for element in list(root.iter()):
        _strip(element)
        _rewrite_attributes(element.attrib, renamed)
    for element in root.iter():
        # Only an id that something refers to is kept.
        old_id = element.attrib.pop("id", "")
        if old_id in new_ids:
            element.set("id", new_ids[old_id])
        _share_style(element)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": label}
    return Html(ElementTree.tostring(root, encoding="unicode"))


def _strip(element: ElementTree.Element) -> None:
    """Remove an element's namespace, its white space, and any metadata or style sheet in it."""
    element.tag = element.tag.rpartition("}")[2]
    element.tail = None
    if element.tag != "text":
        element.text = None
    element[:] = [child for child in element if not child.tag.endswith(("metadata", "style"))]


def _rewrite_attributes(attributes: dict[str, str], renamed: Callable[[str], str]) -> None:
    """Rename the ids that are referred to, drop the fonts, and round the coordinates."""
    if (target := attributes.pop(_LINK, None)) is not None:
        is_id = target.startswith("#")
        attributes["href"] = f"#{renamed(target[1:])}" if is_id else "".join(target.split())
    if "clip-path" in attributes:
        attributes["clip-path"] = _URL.sub(lambda match: renamed(match[0]), attributes["clip-path"])
    if "style" in attributes:
        attributes["style"] = _FAMILY.sub(_without_family, attributes["style"])
    for name in {"d", "x", "y"} & attributes.keys():
        text = " ".join(attributes[name].split())
        attributes[name] = _DECIMAL.sub(lambda match: f"{float(match[0]):.1f}", text)


def _without_family(match: re.Match[str]) -> str:
    """Return what replaces a font family. The shorthand `font` must still name one."""
    return " sans-serif" if match[0].startswith(" ") else ""


def _share_style(group: ElementTree.Element) -> None:
    """Move to a group the one style that all the points of its scatter repeat."""
    styles = {child.get("style") if child.tag == "use" else None for child in group}
    if len(group) < 2 or len(styles) > 1 or "style" in group.attrib:
        return
    if style := styles.pop():
        group.set("style", re.sub(r"(?<![-\w])opacity", "fill-opacity", style))
        for child in group:
            del child.attrib["style"]
