"""Summarises each CSV file with pandas."""

import asyncio

import pandas as pd


async def summarise(path):
    frame = pd.read_csv(path, parse_dates=["when"])
    by_day = frame.groupby([frame["when"].dt.date, "currency"])["amount"].agg(["sum", "mean"])
    return by_day.round(2).reset_index().to_dict("records")


async def main(inputs):
    return len(await asyncio.gather(*(summarise(name) for name in inputs)))
