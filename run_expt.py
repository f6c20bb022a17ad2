"""Train one algorithm on one dataset, and write per-group logs.

    python run_expt.py --algorithm ERM
    python run_expt.py --algorithm groupDRO --dataset adult --download
    python run_expt.py --dataset patients.csv --target outcome --domain hospital --test_domains Leeds

`shiftzoo train` is the same program, and `--help` lists the flags. The loop over epochs and splits is in
shiftzoo/training/trainer.py.
"""

import sys

from shiftzoo.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
