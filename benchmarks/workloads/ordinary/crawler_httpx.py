"""Crawls some sites with httpx, a level of links at a time."""

import asyncio

import httpx

from benchmarks.workloads.ordinary.crawler import parse

results = {}


async def visit(client, limit, url):
    async with limit:
        response = await client.get(url)
    page, links = parse(url, response.text)
    results[url] = page
    return links


async def main(inputs):
    limit, level = asyncio.Semaphore(10), set(inputs)
    async with httpx.AsyncClient() as client:
        while level:
            found = await asyncio.gather(*(visit(client, limit, url) for url in sorted(level)))
            level = {link for links in found for link in links} - results.keys()
    return len(results)
