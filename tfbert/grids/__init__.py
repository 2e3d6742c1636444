"""Planning the cells of a grid, running them, and comparing them."""
