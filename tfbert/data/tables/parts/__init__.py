"""Reads a table that is stored as many files, as Spark, BigQuery and warehouses export one.

`finding.py` lists the parts, `opening.py` opens each, and `joining.py` makes one table of them.

`pyarrow.dataset` is not used. It reads the partition `007` as the number 7, fits every part to the
first one's columns without a word, and cannot tell a row's line.
"""
