"""`gofa eval` for `accelerate launch`: scripts/evaluate.py MODEL DATA... [OPTIONS]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
