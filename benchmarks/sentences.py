"""How often a face model finds exactly the domains that a sentence asks for."""

import csv
import logging
import sys
from pathlib import Path

from engine import Translator, UsageError
from engine.support.console import Parser, run_command

SENTENCES = Path(__file__).with_name("sentences-model-written.csv")


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.sentences", description=__doc__)
    parser.add_argument("--model", default="faces")
    parser.add_argument("--sentences", type=Path, default=SENTENCES, help="no domains: refuse it")
    args = parser.parse_args(argv)

    rows, right = list(csv.DictReader(args.sentences.read_text("utf-8-sig").splitlines())), 0
    logging.getLogger("engine.edit.text").disabled = True
    with Translator(args.model) as translator:
        for row in rows:
            try:
                found = translator.interpret(row["sentence"])
            except UsageError:
                found = ""
            if set(found.split(",")) == set(row["domains"].split(",")):
                right += 1
            else:
                print(
                    f"{row['sentence']!r}: {found or 'refused'}, not {row['domains'] or 'refused'}"
                )
    print(f"{right} of {len(rows)} are right")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
