"""What the compiler adds to the IR: axes, index maps and primitives."""
