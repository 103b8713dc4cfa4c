import asyncio
from collections.abc import Awaitable, Callable


async def fetch_all(feeds: list[Callable[[], Awaitable[str]]]) -> list[str]:
    return await asyncio.gather(*(feed() for feed in feeds))
