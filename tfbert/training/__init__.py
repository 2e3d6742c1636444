"""Training. `recipe` makes a plan, `trainer` carries it out, and `loop` takes its steps."""
