"""`gofa embed` for `accelerate launch`: scripts/embed.py MODEL GRAPH --out FILE [OPTIONS]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["embed", *sys.argv[1:]])
