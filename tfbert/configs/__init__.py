"""A model without its code: its shape, and the names of its weights."""
