"""What is predicted, on which rows, and how well."""
