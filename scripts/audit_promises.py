"""How often --min-precision and the audit's interval fail in simulated hard cases. It needs no data."""

import argparse

from evaluation.data_sets import print_row
from evaluation.promises import CASES, simulate


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--draws", type=int, default=1000)
    draws = options.parse_args().draws
    print_row("in percent", "may fail", "fails", "sure")
    for name, (_, rate) in CASES.items():
        print_row(name, 100 * rate, *(100 * simulate(name, draws)))


if __name__ == "__main__":
    main()
