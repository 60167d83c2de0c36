"""`python -m pullback`."""

import sys

from pullback._cli import main

if __name__ == "__main__":
    sys.exit(main())
