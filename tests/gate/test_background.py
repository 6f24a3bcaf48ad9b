"""The host's way to run coroutines without a task each."""

import asyncio

import pytest

from presmoke.host.background import Background


def test_work_begins_at_once_and_finish_waits_for_all_that_it_starts():
    steps = []

    async def main():
        background = Background(steps.append)

        async def work(name, then=None):
            steps.append(f"{name} begins")
            await asyncio.sleep(0.01)
            steps.append(await asyncio.to_thread(str.format, "{} ends", name))
            if then:
                background.run(work(then))

        background.run(work("first", then="second"))
        assert steps == ["first begins"]
        await background.finish()

    asyncio.run(main())

    assert steps == ["first begins", "first ends", "second begins", "second ends"]


@pytest.mark.parametrize("start", [Background.run, Background.spawn])
@pytest.mark.parametrize("in_a_thread", [False, True])
def test_an_error_is_reported_once(start, in_a_thread):
    errors = []

    async def work():
        await asyncio.to_thread(int, "x") if in_a_thread else int("x")

    async def main():
        background = Background(errors.append)
        start(background, work())
        await background.finish()

    asyncio.run(main())

    assert [type(error) for error in errors] == [ValueError]


def test_a_cancelled_task_is_no_error():
    errors = []

    async def main():
        background = Background(errors.append)
        background.spawn(asyncio.sleep(600)).cancel()
        await background.finish()

    asyncio.run(main())

    assert errors == []
