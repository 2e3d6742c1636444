"""scikit-learn's estimators, over the same jobs as the command line."""
