"""A conic program as the text of a standard file format. Each writer yields lines."""
