"""Graph neural networks as typed string diagrams, compiled to fast CPU kernels."""
