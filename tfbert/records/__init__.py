"""Record sets: writing, reading and packing."""
