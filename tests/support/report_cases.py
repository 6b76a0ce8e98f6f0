"""Data with awkward names, and a page read back as text."""

from html.parser import HTMLParser

import numpy as np

NAMES = ["<script>", "=SUM(A1)", "[bold]", "$x$", "_低い & 'q\""]


def awkward(n=150):
    """Columns and classes that all have those names."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, len(NAMES)))
    labels = np.array(NAMES)[(X + 0.5 * random.normal(size=X.shape)).argmax(axis=1)]
    spec = {
        "data": {"holdout": 0.3},
        "features": [{"columns": ["$x$"], "expand": "polynomial"}, {"exclude": ["$x$"]}],
        "outputs": {"target": "</title><img src=x>"},
        "loss": "softmax",
        "regularizer": [{"type": "l2"}, {"type": "l1", "features": NAMES, "strength": 0.1}],
    }
    return spec, dict(zip(NAMES, X.T, strict=True)) | {"</title><img src=x>": labels.tolist()}


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.texts, self.rows = [], [], [], []
        self._open = []
        self.feed(markup)
        assert self._open == []
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        self._open += [tag] * (tag not in ("meta", "wbr"))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if "style" not in self._open:
            self.texts.append(data)
        if "tr" in self._open and "small" not in self._open:
            self.rows[-1][-1] += data

    def figures_of(self, name):
        """Those of the first row of a table with this name."""
        cells = next(row for row in self.rows if row[0] == name)[1:]
        return [float(cell.replace(",", "").replace("−", "-")) for cell in cells if cell]
