"""The same as the `tfbert` command."""

import sys

from tfbert.cli import main

sys.exit(main())
