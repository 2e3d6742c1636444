"""BertClassifier, BertRegressor and BertEmbedder: scikit-learn's interface, over the jobs."""
