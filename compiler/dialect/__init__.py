"""What the compiler adds to the IR: axes, primitives, and the setting that passes work under."""
