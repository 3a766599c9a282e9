"""A FastAPI service, under uvicorn."""

import asyncio
from collections import Counter
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from pydantic import BaseModel

app = FastAPI()
statuses = Counter()
running = set()


class Primes(BaseModel):
    count: int
    largest: int


@app.middleware("http")
async def count(request: Request, call_next):
    response = await call_next(request)
    statuses[response.status_code] += 1
    return response


async def current_user(x_api_key: Annotated[str, Header()] = "secret"):
    if x_api_key != "secret":
        raise HTTPException(401)
    return "owner"


def primes_below(limit):
    return [n for n in range(2, limit) if all(n % d for d in range(2, int(n**0.5) + 1))]


@app.get("/primes")
async def primes(user: Annotated[str, Depends(current_user)], limit: int = 3000) -> Primes:
    found = primes_below(limit)
    return Primes(count=len(found), largest=found[-1])


async def serve(sockets):
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    running.add(asyncio.create_task(server.serve(sockets)))
    while not server.started:
        await asyncio.sleep(0.01)
    return server
