"""accelerate launch --config_file configs/accelerate/ddp.yaml scripts/finetune.py RECIPE [key=value ...]"""

import sys

from gofa.cli.main import main

if __name__ == "__main__":
    main(["finetune", *sys.argv[1:]])
