"""One reader for each format of file, and what only they need."""
