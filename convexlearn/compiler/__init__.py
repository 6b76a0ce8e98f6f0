"""From a spec and its data to a task, and the protocol by which a family poses it."""
