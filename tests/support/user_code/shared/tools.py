"""Python tools that report each call to a test's service."""

import httpx2
from langchain_core.tools import tool


async def _post(url, **body):
    async with httpx2.AsyncClient(timeout=60, verify=False) as http:
        return (await http.post(url, json=body)).json()


async def look_up(url: str, order: str) -> dict:
    """Look an order up."""
    return await _post(f"{url}/look_up", order=order)


@tool
async def refund(url: str, amount: int) -> dict:
    """Give money back."""
    return await _post(f"{url}/refund", amount=amount)


def divide(a: int, b: int) -> float:
    """Divide a by b."""
    return a / b
