"""The syntax of .para files."""
