"""From users' ids, edges and columns to what a model reads, for training and emitted modules alike."""
