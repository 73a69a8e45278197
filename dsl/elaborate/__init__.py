"""A syntax tree to boxes and IR, by running it at compile time."""
