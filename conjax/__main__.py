"""`python -m conjax`: the same as the `conjax` command."""

import sys

from conjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
