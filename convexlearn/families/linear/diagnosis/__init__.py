"""Why a problem has no solution, or more than one."""
