"""Finding the rows of a table that only sum up its other rows."""
