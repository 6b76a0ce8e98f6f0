"""From a task to the relaxation: its checks, its scaled features and its intercept."""
