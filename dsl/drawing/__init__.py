"""String diagrams as pictures."""
