"""Numbers as text, for people."""


def number(value: float | None, digits: int = 4) -> str:
    """To so many digits, but with thousands written out."""
    if value is None:
        return "n/a"
    is_large = 10 ** min(digits, 3) - 0.5 <= abs(value) < 1e12
    places = max(digits - len(f"{abs(value):.0f}"), 0)
    text = f"{value:,.{places}f}" if is_large else f"{value + 0.0:.{digits}g}"
    return "−" + text[1:] if text[0] == "-" else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def figure(value: float | None, how: str = ".6g") -> str:
    return "n/a" if value is None else format(value, how)
