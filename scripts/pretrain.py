"""accelerate launch --config_file configs/accelerate/ddp.yaml scripts/pretrain.py RECIPE [key=value ...]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["pretrain", *sys.argv[1:]])
