"""Print the accuracy tables of the docs: python -m benchmarks.accuracy [NAME ...]

HEARTGLASS_DATA names the directory of public datasets.
"""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path

import pandas as pd


def format_markdown_table(table):
    def format_cell(value):
        return "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) else str(value)

    rows = [[table.index.name or "", *table.columns], ["---"] * (table.shape[1] + 1)]
    return "\n".join(
        f"| {' | '.join(map(format_cell, row))} |" for row in [*rows, *table.itertuples()]
    )


def main():
    module_infos = pkgutil.iter_modules([str(Path(__file__).parent)])
    modules = {m.name: importlib.import_module(f"{__package__}.{m.name}") for m in module_infos}
    modules = {name: module for name, module in modules.items() if hasattr(module, "run_benchmark")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(modules)}; by default all")
    names = parser.parse_args().names or modules
    if unknown := set(names) - set(modules):
        parser.error(f"unknown: {', '.join(unknown)}")
    if "HEARTGLASS_DATA" not in os.environ:
        parser.error("set HEARTGLASS_DATA to the directory of datasets")
    data = Path(os.environ["HEARTGLASS_DATA"]).expanduser()
    for name in names:
        print(f"\n{name}: {modules[name].__doc__.splitlines()[0]}\n")
        print(format_markdown_table(modules[name].run_benchmark(data)), flush=True)


if __name__ == "__main__":
    main()
