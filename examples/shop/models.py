from pydantic import BaseModel, Field, field_validator


class Credentials(BaseModel):
    name: str
    password: str = Field(pattern=r"^[ -~]{1,72}$")  # bcrypt takes 72 bytes at most.

    @field_validator("name")
    @classmethod
    def fold_case(cls, name: str) -> str:
        return name.strip().lower()


class Product(BaseModel):
    id: int
    name: str
    category: str
    cents: int
    stock: int


class Order(BaseModel):
    product_id: int = Field(gt=0, lt=10**9)
    quantity: int = Field(default=1, gt=0, le=20)


class Announcement(BaseModel):
    text: str = Field(min_length=1, max_length=200)
