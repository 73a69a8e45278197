"""Graphs beyond full-batch training: samples, blocks, prepared folders, several processes, and checkpoints."""
