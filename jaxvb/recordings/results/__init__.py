"""Lines, and the tables that hold them."""
