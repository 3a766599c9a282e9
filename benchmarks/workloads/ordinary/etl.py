"""Totals the payments in each CSV file by day, and writes a JSON file for each."""

import asyncio
import csv
import json
import sys
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from pathlib import Path

RATES = {"EUR": Decimal("1.08"), "GBP": Decimal("1.27"), "USD": Decimal(1)}


def transform(rows):
    totals = defaultdict(Decimal)
    for row in rows:
        day = datetime.strptime(row["when"], "%Y-%m-%d %H:%M").date().isoformat()
        totals[day] += Decimal(row["amount"]) * RATES[row["currency"]]
    return {day: str(total) for day, total in sorted(totals.items())}


async def process(path):
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    totals = transform(rows)
    with open(path.with_suffix(".json"), "w") as file:
        json.dump(totals, file)
    print(f"{path.name}: {len(rows)} rows", file=sys.stderr)


async def main(inputs):
    return len(await asyncio.gather(*(process(Path(name)) for name in inputs)))
