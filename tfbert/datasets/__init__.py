"""From a task file or flags to each task's rows, labelled and split."""
