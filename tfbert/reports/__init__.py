"""How good a run is, in words and on a page. All of it is made from the run's folder."""
