"""File formats, names and stretches of unbroken sound."""
