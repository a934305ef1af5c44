"""`python -m launch.train --config=configs/lorenz.py`: the same as `conjax train`."""

import sys

from conjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
