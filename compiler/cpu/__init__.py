"""The compiler's side of the CPU target."""
