"""Reading and writing tables, in the formats that people save them in."""
