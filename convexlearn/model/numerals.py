"""Numbers as text, for people."""


def number(value: float | None, digits: int = 4) -> str:
    """Return a number to this many significant digits, but with thousands written out."""
    if value is None:
        return "n/a"
    if 10 ** min(digits, 3) - 0.5 <= abs(value) < 1e12:
        decimals = max(digits - len(f"{abs(value):.0f}"), 0)
        text = f"{value:,.{decimals}f}"
    else:
        # Adding zero turns −0 into 0.
        text = f"{value + 0.0:.{digits}g}"
    return "−" + text[1:] if text[0] == "-" else text


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def figure(value: float | None, text_format: str = ".6g") -> str:
    """Return a number in this format, or "n/a" for None."""
    return "n/a" if value is None else format(value, text_format)
