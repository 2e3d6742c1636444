"""How good a run is, beside baselines: the HTML report and the terminal summary."""
