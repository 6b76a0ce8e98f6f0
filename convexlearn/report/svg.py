"""From the file that matplotlib writes to a small element that can share a page with others."""

import re
from xml.etree import ElementTree

from convexlearn.html.markup import Html

_LINK = "{http://www.w3.org/1999/xlink}href"
_DECIMAL = re.compile(r"-?\d+\.\d+")
_URL = re.compile(r"(?<=url\(#)[^)]+")
_FAMILY = re.compile(r"font-family:[^;]*;?\s*|(?<=px) '[^;]*")


def inlined(document: str, key: str, label: str) -> Html:
    """It fills its container, takes the page's font, and has ids that begin with `key`."""
    root = ElementTree.fromstring(document)
    ids = dict[str, str]()

    def renamed(old: str) -> str:
        return ids.setdefault(old, f"{key}-{len(ids)}")

    for element in list(root.iter()):
        element.tag, own = element.tag.rpartition("}")[2], element.attrib
        element.tail, element.text = None, element.text if element.tag == "text" else None
        element[:] = [child for child in element if not child.tag.endswith(("metadata", "style"))]
        if (target := own.pop(_LINK, None)) is not None:
            own["href"] = f"#{renamed(target[1:])}" if target[0] == "#" else "".join(target.split())
        if "clip-path" in own:
            own["clip-path"] = _URL.sub(lambda found: renamed(found[0]), own["clip-path"])
        if "style" in own:
            own["style"] = _FAMILY.sub(lambda m: " sans-serif" * (m[0][0] == " "), own["style"])
        for name in {"d", "x", "y"} & own.keys():
            own[name] = _DECIMAL.sub(lambda m: f"{float(m[0]):.1f}", " ".join(own[name].split()))
    for element in root.iter():
        if (old := element.attrib.pop("id", None)) in ids:
            element.set("id", ids[old or ""])
        _share_style(element)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": label}
    return Html(ElementTree.tostring(root, encoding="unicode"))


def _share_style(group: ElementTree.Element) -> None:
    """The points of a scatter each repeat one style, which their group can hold."""
    styles = {child.get("style") if child.tag == "use" else None for child in group}
    if (
        len(group) > 1
        and len(styles) == 1
        and (style := styles.pop())
        and "style" not in group.attrib
    ):
        group.set("style", re.sub(r"(?<![-\w])opacity", "fill-opacity", style))
        for child in group:
            del child.attrib["style"]
