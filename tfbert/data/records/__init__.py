"""Record sets: their manifest, how they are written, and how they are opened and read."""
