"""Each job's settings. A field is a flag of the same name, and its `help` is the flag's help.

Nothing here loads TensorFlow, so --help and mistakes in flags need not wait for it.
"""
