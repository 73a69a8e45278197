"""From an optimised program to kernels, their text, and the slots that they read and write."""
