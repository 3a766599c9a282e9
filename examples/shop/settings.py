import os
import secrets

from aiohttp import web
from pydantic import BaseModel, Field


class Settings(BaseModel):
    database_url: str
    redis_url: str
    rates_url: str
    host: str = "127.0.0.1"
    port: int = 8080
    title: str = "The Corner Shop"
    currency: str = "€"
    secret: str = Field(default_factory=secrets.token_hex)
    bcrypt_rounds: int = 10
    thumbnail_sizes: list[int] = [64, 128, 256]

    @classmethod
    def from_environment(cls) -> "Settings":
        """Read SHOP_DATABASE_URL, SHOP_PORT and so on."""
        found = {name: os.environ.get(f"SHOP_{name.upper()}") for name in cls.model_fields}
        return cls(**{name: value for name, value in found.items() if value is not None})


SETTINGS = web.AppKey("settings", Settings)
