"""What a spec is made of: validated sections, and components that are chosen by name."""
