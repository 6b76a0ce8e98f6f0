"""Running methods fairly: processes, clocks, the tolerance sweep and the journal."""
