"""Each job's settings: a frozen dataclass whose fields are its command's flags and its keywords.

`flags.py` says how a flag is declared and checked, and `commands.py` lists each command's class.
Nothing here loads TensorFlow, so --help and mistakes in flags need not wait for it.
"""
