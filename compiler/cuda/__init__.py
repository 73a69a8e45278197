"""The compiler's side of the GPU target."""
