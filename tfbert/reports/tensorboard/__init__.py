"""What TensorBoard shows of a run. None of it is of test, so nothing can be chosen by that."""
