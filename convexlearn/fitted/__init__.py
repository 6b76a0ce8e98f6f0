"""A fitted model as users get it: `Model`, its summary, its JSON and its file."""
