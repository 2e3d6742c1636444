"""Where an output's receipt lies. The name is hidden, so that readers of folders skip it."""

FOLDER_RECEIPT = ".tfbert-receipt.json"  # inside an output folder


def name_file_receipt(file_name: str) -> str:
    """Returns the name of the receipt that lies beside an output file."""
    return f".{file_name}{FOLDER_RECEIPT}"
