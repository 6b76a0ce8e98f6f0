"""From the rows of a table to a structure, and from its best outputs back to rows."""
