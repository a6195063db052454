"""`gofa fit` for `accelerate launch`: scripts/fit.py GRAPH --out DIR [OPTIONS]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
