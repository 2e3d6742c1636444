"""How long the encoder and the rest of a run take. `auto` and distillation plan with these.

- `rough` needs only the sizes of the model and the data.
- `xla` decides in the same way whether compiling pays off.
- `measured` times this machine, for a run with a time budget.
"""
