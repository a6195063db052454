"""accelerate launch --config_file configs/accelerate/ddp.yaml scripts/train_compressor.py RECIPE [key=value ...]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["train-compressor", *sys.argv[1:]])
