"""Text to a syntax tree; and places, faults and limits, which all later steps share."""
