"""The HTML that notebooks and reports share."""
