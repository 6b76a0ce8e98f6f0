"""The HTML and MathML that notebooks and reports share."""
