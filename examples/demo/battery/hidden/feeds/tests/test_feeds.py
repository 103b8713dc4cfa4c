import asyncio

from feeds import fetch_all


async def test_no_feeds():
    assert await fetch_all([]) == []


async def test_a_feed_can_wait_for_a_later_one():
    ready = asyncio.Event()

    async def first():
        await asyncio.wait_for(ready.wait(), 1)
        return "first"

    async def second():
        ready.set()
        return "second"

    assert await fetch_all([first, second]) == ["first", "second"]
