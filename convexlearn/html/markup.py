"""The pieces of HTML that notebooks and reports share.

A plain `str` is always text, and is escaped wherever it goes. Only `Html` passes as it is.
"""

import html
from collections.abc import Iterable, Sequence

from convexlearn.printable import printable

# Greys are translucent, to suit a notebook's light or dark theme.
STYLE = """
.convexlearn table{border-collapse:collapse;table-layout:auto;margin:0;
 font-variant-numeric:tabular-nums}
.convexlearn th,.convexlearn td{padding:.3em .6em;text-align:right;vertical-align:baseline;
 border-bottom:1px solid #8883;white-space:nowrap}
.convexlearn thead th{font-weight:600;border-bottom-color:#888;vertical-align:bottom;
 white-space:normal;min-width:6.2em}
.convexlearn thead th:empty{min-width:0}
.convexlearn tr>:first-child,.convexlearn .prose td,.convexlearn .prose th{text-align:left;
 white-space:normal;overflow-wrap:anywhere}
.convexlearn tr>:first-child{padding-left:0;min-width:7em}
.convexlearn td ol,.convexlearn td ul{margin:0;padding-left:1.4em}
.convexlearn tbody th{font-weight:400}
.convexlearn small{display:block;opacity:.72;font-size:.85em}
.convexlearn .scroll{overflow-x:auto;max-width:100%;margin:.6em 0}
.convexlearn .note{opacity:.78;font-size:.9em;margin:.4em 0}
.convexlearn .beside{display:flex;flex-wrap:wrap;gap:0 2.5em;align-items:flex-start}
.convexlearn .beside>*{min-width:0}
.convexlearn .bar{display:block;width:9em;height:.75em;
 background:linear-gradient(#888,#888) center/1px 100% no-repeat}
.convexlearn .bar i{display:block;height:100%;background:#2f6db5}
.convexlearn .bar .below{background:#d9772b}
.convexlearn .status{display:inline-block;padding:.1em .7em;border-radius:1em;font-weight:600;
 color:#fff;background:#a85a00}
.convexlearn .status.optimal{background:#1d7547}
.convexlearn .warnings{border-left:4px solid #d9902b;background:#d9902b1c;margin:.8em 0;
 padding:.6em 1em .6em 1.8em;overflow-wrap:anywhere}
.convexlearn .statement{display:grid;grid-template-columns:auto minmax(0,1fr);gap:.5em 1.2em;
 align-items:baseline;margin:.8em 0}
.convexlearn .statement>*{margin:0;padding:0;float:none;width:auto}
.convexlearn .statement dt{opacity:.72;font-weight:400}
.convexlearn .formula{font-family:"STIX Two Text",Cambria,"DejaVu Serif",serif;font-size:1.1em;
 line-height:1.75;overflow-wrap:anywhere}
"""


class Html(str):
    """Markup that is safe as it stands."""


def escaped(text: str) -> Html:
    """Return text as markup that shows it. What is markup already is returned as it is."""
    return text if isinstance(text, Html) else Html(html.escape(printable(text)))


def joined(parts: Iterable[str]) -> Html:
    """Return the parts one after another, with those that are text escaped."""
    return Html("".join(map(escaped, parts)))


def tag(name: str, *content: str, **attributes: str) -> Html:
    """Return an element with this content, and those of the attributes that are not empty.

    `class_` stands for `class`, and `aria_label` for `aria-label`.
    """
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"'
        for key, value in attributes.items()
        if value
    )
    return Html(f"<{name}{pairs}>{joined(content)}</{name}>")


def formula(text: str) -> Html:
    """Return a formula as the same Unicode text that a terminal shows, such as 3·‖w‖₁."""
    return tag("span", text, class_="formula")


def note(text: str) -> Html:
    """Return a paragraph in small print, or nothing if there is no text."""
    return tag("p", text, class_="note") if text else Html()


def items(texts: Sequence[str], kind: str = "ul", class_: str = "") -> Html:
    """Return a list of these texts, or nothing if there are none."""
    return tag(kind, *(tag("li", text) for text in texts), class_=class_) if texts else Html()


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], prose: bool = False) -> Html:
    """Return a table that scrolls sideways if it is too wide.

    Each row begins with its name. The other cells are figures, unless they are `prose`.
    """
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in heading))) if heading else ""
    body = (tag("tr", tag("th", name), *(tag("td", c) for c in cells)) for name, *cells in rows)
    whole = tag("table", head, tag("tbody", *body), class_="prose" if prose else "")
    return tag("div", whole, class_="scroll")


def explained(name: str, meaning: str) -> Html:
    """Return a name, with any meaning below it in small print."""
    return joined([name, tag("small", meaning) if meaning else ""])


def bar(fraction: float) -> Html:
    """Return a bar that is this fraction of the longest, and goes right or left from the middle."""
    width = 50 * abs(fraction) if abs(fraction) <= 1 else 0.0
    left = 50 - width if fraction < 0 else 50
    style = f"width:{width:.1f}%;margin-left:{left:.1f}%"
    filled = tag("i", class_="below" if fraction < 0 else "", style=style)
    return tag("span", filled, class_="bar")


def for_notebook(*content: str) -> str:
    """Return the content with its style sheet, for `_repr_html_`.

    Its classes keep MathJax from typesetting a name like $x$.
    """
    classes = "convexlearn tex2jax_ignore mathjax_ignore"
    return str(tag("div", tag("style", Html(STYLE)), *content, class_=classes))
