"""How trained models do on a table of new rows: alone, in slices, and side by side."""
