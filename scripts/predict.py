"""`gofa predict` for `accelerate launch`: scripts/predict.py MODEL GRAPH --out FILE [OPTIONS]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
