"""The formulas that components write for a terminal, such as Σᵢ ½r² + 3·‖w‖₁, typeset as MathML.

Browsers do not break a <math> element across lines. So a formula becomes a row of them, cut before
its outer operators, with its words between them as ordinary text. What is not understood is shown
as it is written.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from convexlearn.html.markup import Html, joined, tag

_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉ᵢⱼₖ", "0123456789ijk")
_SUPERSCRIPTS = str.maketrans("²³", "23")
_NUMBER = r"\d{1,3}(?:,\d{3})+(?!\d)|\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_LETTERS = "[A-Za-zé]"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    |(?P<number>{_NUMBER})
    |(?P<word>(?!Dw\b){_LETTERS}{{2,}}(?:'s|[-_]{_LETTERS}{{2,}})*)
    |(?P<sub>[₀-₉ᵢⱼₖ]+(?:,[₀-₉]+)?|_(?:{_NUMBER}|inf|[^\W\d_]+)|(?<=‖)∞)
    |(?P<sup>[²³]|(?<=F)\*|\^(?:{_NUMBER}))
    |(?P<sign>.)""",
    re.X | re.S,
)
# After these, even a name like `x` or `1` is the user's.
_BEFORE_A_NAME = (" on ", " of ", " by ", " with ", "[")
_FUNCTIONS = ("exp", "log", "max", "min", "sin", "cov")
_CLOSING = {"(": ")", "[": "]"}
_BINARY = "+−=≤≥×<>"
# Brackets around more characters than this may be broken across lines.
_LONGEST_WHOLE = 30
_DEEPEST = 20


@dataclass
class _Atom:
    # space, text, number, word, sign or group
    kind: str
    text: str
    inner: list["_Atom"] = field(default_factory=list)
    sub: str = ""
    sup: str = ""

    @property
    def is_bare(self) -> bool:
        return not self.sub and not self.sup

    @property
    def is_prose(self) -> bool:
        return self.kind in ("text", "word") and self.is_bare and not self.is_function

    @property
    def is_function(self) -> bool:
        return self.kind == "word" and self.text in _FUNCTIONS

    def is_sign(self, signs: str) -> bool:
        return self.kind == "sign" and self.text in signs

    def __len__(self) -> int:
        return len(self.text) + sum(map(len, self.inner))


def typeset(formula: str, names: Collection[str] = ()) -> Html:
    """`names` are the user's own, which stay as they are written."""
    atoms = list(_loosened(_parsed(_tokens(formula, names))))
    pieces: list[str] = []
    run: list[_Atom] = []

    def close() -> None:
        if any(atom.kind != "space" for atom in run):
            pieces.append(tag("math", *_row(run, bool(pieces)), displaystyle="true"))
        run.clear()

    for j, atom in enumerate(atoms):
        near = [*atoms[max(j - 1, 0) : j], *atoms[j + 1 : j + 2]]
        if atom.is_prose:
            close()
            pieces.append(atom.text)
        elif atom.kind == "space" and any(each.is_prose for each in near):
            close()
            has_room = any(each.is_sign(_BINARY.replace("−", ",")) for each in near)
            pieces.append(Html("<wbr>") if has_room else " ")
        elif atom.kind == "space" and near and (near[-1].is_sign(_BINARY) or near[0].is_sign(",")):
            close()
            pieces.append(Html("<wbr>"))
        else:
            run.append(atom)
    close()
    return tag("span", *pieces, class_="formula")


def _tokens(formula: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    present = sorted({name for name in names if name.strip() and name in formula}, key=len)
    place = 0
    last_name = -1
    while place < len(formula):
        is_due = formula.endswith(_BEFORE_A_NAME, 0, place) or (
            place == last_name + 2 and formula.endswith(", ", 0, place)
        )
        name = next((n for n in reversed(present) if _is_at(formula, place, n, is_due)), None)
        if name is not None:
            place = last_name = place + len(name)
            yield "text", name
        elif found := _TOKEN.match(formula, place):
            place = found.end()
            yield found.lastgroup or "sign", found.group()


def _is_at(formula: str, place: int, name: str, is_due: bool) -> bool:
    end = place + len(name)
    if not formula.startswith(name, place) or formula[end : end + 1] not in ("", *" ,)]"):
        return False
    return is_due or (len(name) > 1 and not re.fullmatch(rf"-?(?:{_NUMBER})", name))


def _parsed(tokens: Iterator[tuple[str, str]], closing: str = "", depth: int = 0) -> list[_Atom]:
    """Up to and with the closing bracket."""
    atoms: list[_Atom] = []
    for kind, text in tokens:
        last = atoms[-1] if atoms and atoms[-1].kind != "space" else None
        if last is not None and kind == "sub":
            last.sub += text.removeprefix("_").translate(_SUBSCRIPTS)
        elif last is not None and kind == "sup":
            last.sup += text.removeprefix("^").translate(_SUPERSCRIPTS)
        elif last is not None and kind == "number" and last.is_sign("μ"):
            last.sub += text
        elif kind == "sign" and text in _CLOSING and depth < _DEEPEST:
            inner = [_Atom(kind, text), *_parsed(tokens, _CLOSING[text], depth + 1)]
            atoms.append(_Atom("group", "", inner))
        elif kind == "sign":
            atoms.append(_Atom(kind, text.replace("-", "−")))
            if text == closing:
                break
        else:
            atoms.append(_Atom("text" if kind in ("sub", "sup") else kind, text))
    return atoms


def _loosened(atoms: list[_Atom]) -> Iterator[_Atom]:
    """With long brackets opened up."""
    for atom in atoms:
        if atom.inner and len(atom) > _LONGEST_WHOLE and atom.is_bare and not _cases(atom.inner):
            yield from _loosened(atom.inner)
        else:
            yield atom


def _row(atoms: list[_Atom], continues: bool = False) -> list[Html]:
    """`continues` says that something stands to its left."""
    found: list[Html] = []
    for j, atom in enumerate(atoms):
        before = atoms[j - 1] if j else None
        after = atoms[j + 1] if j + 1 < len(atoms) else None
        if atom.kind == "space":
            if not any(each is None or each.is_sign(_BINARY + ",/") for each in (before, after)):
                found.append(tag("mspace", width="0.22em"))
        elif before is not None and before.is_sign("√") and atom.inner and atom.is_bare:
            found[-1] = tag("msqrt", *_row(atom.inner[1:-1]))
        else:
            is_spaced = after.kind == "space" if after is not None else continues or j > 0
            found.append(_scripted(atom, _element(atom, is_spaced)))
    return found


def _element(atom: _Atom, is_spaced: bool) -> Html:
    text = atom.text
    if atom.kind == "group":
        return _group(atom.inner)
    if atom.kind == "number":
        return _number(text)
    if atom.kind in ("text", "word"):
        return tag("mi" if atom.is_function else "mtext", text)
    if text == "½":
        return tag("mfrac", tag("mn", "1"), tag("mn", "2"), displaystyle="false")
    if text == "Σ":
        return tag("mo", "∑", lspace="0", rspace="0")
    if text.isalpha():
        return _letter(text)
    wide = "0.25em" if text in _BINARY and is_spaced else "0.12em" if text == "·" else "0"
    after = "0.25em" if text == "," else wide
    return tag("mo", text, lspace=wide, rspace=after, stretchy="false")


def _letter(text: str) -> Html:
    if text == "ŷ":
        return tag("mover", tag("mi", "y"), tag("mo", "ˆ", stretchy="false"), accent="true")
    return tag("mi", text, mathvariant="normal" * (text == "Δ"))


def _scripted(atom: _Atom, base: Html) -> Html:
    scripts = [_script(text) for text in (atom.sub, atom.sup) if text]
    if atom.sub and not atom.sup and atom.text in ("Σ", "max", "min"):
        return tag("munder", base, *scripts)
    name = "m" + "sub" * bool(atom.sub) + "sup" * bool(atom.sup)
    return tag(name, base, *scripts) if scripts else base


def _script(text: str) -> Html:
    text = "∞" if text == "inf" else text
    if text[0].isdigit():
        return tag("mn", text)
    if len(text) <= 3 and text.isalpha():
        return tag("mrow", *(_letter(letter) for letter in text))
    return tag("mtext" if text.isalpha() else "mo", text)


def _number(text: str) -> Html:
    digits, _, exponent = text.partition("e")
    if not exponent:
        return tag("mn", text)
    power = tag("msup", tag("mn", "10"), tag("mn", str(int(exponent)).replace("-", "−")))
    return power if digits == "1" else tag("mrow", tag("mn", digits), tag("mo", "×"), power)


def _group(inner: list[_Atom]) -> Html:
    if cases := _cases(inner):
        return cases
    is_share = len(inner) >= 5 and inner[1].text == "1" and inner[2].is_sign("/")
    if is_share and not any(atom.is_sign(_BINARY + "·/") for atom in inner[3:]):
        return tag("mfrac", tag("mn", "1"), tag("mrow", *_row(inner[3:-1])))
    return tag("mrow", *_row(inner))


def _cases(inner: list[_Atom]) -> Html:
    """(A if C, else B) as two lines behind a brace; nothing for any other bracket."""
    words = [(j, atom.text) for j, atom in enumerate(inner) if atom.kind == "word"]
    if [text for _, text in words] != ["if", "else"] or not inner[words[1][0] - 2].is_sign(","):
        return Html()
    (first, _), (second, _) = words
    lines = [
        (_row(inner[1:first]), _row(inner[first : second - 2])),
        (_row(inner[second + 1 : -1]), [tag("mtext", "otherwise")]),
    ]
    left = "text-align:left;padding:.15em .4em"
    rows = (tag("mtr", *(tag("mtd", joined(cell), style=left) for cell in line)) for line in lines)
    return tag("mrow", tag("mo", "{"), tag("mtable", *rows))
