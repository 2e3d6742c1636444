"""Reads the rows of a task from its table, and checks them."""
