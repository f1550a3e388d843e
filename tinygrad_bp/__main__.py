"""`python -m tinygrad_bp` is the `tinygrad-bp` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
