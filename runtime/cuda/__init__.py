"""NVIDIA's GPUs as a target; start at `target.py`. Blocks, loops and pointwise functions are those of `cpu/`."""
