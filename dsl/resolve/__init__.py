"""What each name means: files, imports, values from outside, and the paths of parameters."""
