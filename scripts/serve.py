"""The same as `tfbert serve`, from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # The checkout takes the place of this folder, so that tfbert need not be installed.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from tfbert.cli import main

    sys.exit(main(["serve", *sys.argv[1:]]))
