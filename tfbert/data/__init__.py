"""Everything between a user's files and the records that a model trains on.

The data passes through these packages in order:

    tables       reads each file format as a `Table`
    tasks        decides the tasks: their files, columns and task types
    rows         reads a task's rows from its table, and checks them
    splitting    divides the rows into train, dev and test
    records      writes a record set, and opens one

`pretraining` writes the records for MLM and NSP, and `dates` parses columns of dates. The modules
`duplicates`, `seen` and `held_out` keep leakage out of the scores. `class_names` and `unlabelled`
read what zero-shot and few-shot learning use beside labels.
"""
