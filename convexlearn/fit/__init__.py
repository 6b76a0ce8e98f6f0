"""From a spec and its data to a certified model: compile, plan, search, diagnose."""
