"""Measures of what the rooms add to a model's turns: a hook's delay, and wake-ups."""

from statistics import median

import trio

from benchmarks.measures import REST, Row, member, time_call, time_command

# Far longer than a push takes, and far shorter than a model's turn.
TURN = 0.3


async def hook(home, rounds):
    async with member(home, "a") as host:
        samples = []
        for _ in range(2 * rounds):
            await trio.sleep(REST)
            samples.append(
                await time_call(host, "hook", event="PostToolUse", session="s", tool="Bash")
            )
    return [
        Row("A hook's call, p50", median(samples), 10, "limit", 1),
        Row("A `Stop` hook with 50 tasks open, p50", await stop_hook(home, rounds), 10, "limit", 1),
    ]


async def stop_hook(home, rounds):
    """Time the end of a holder's turn. It has asked a colleague, so its standing is worked out."""
    async with member(home, "lead") as lead, member(home, "a") as a, member(home, "b") as b:
        for number in range(50):
            await lead.call("send_message", room="bench", text=f"@a job {number}.", task="new")
        await a.push_with("job 49.")
        await a.call("send_message", room="bench", text="@b which port?")
        await b.push_with("which port?")
        samples = []
        for _ in range(rounds):
            await a.call("hook", event="PostToolUse")
            await trio.sleep(REST)
            samples.append(await time_call(a, "hook", event="Stop"))
    return median(samples)


async def count_wakes(home, notify, tasks):
    """Count the pushes that a job's four messages make, leaving out the user's request."""
    (home / "base").mkdir(0o700, parents=True)
    (home / "base/config.toml").write_text(f'notify = "{notify}"\n')

    async def say(host, text, task=None, **more):
        more |= {"task": task} if tasks and task else {}
        await host.call("send_message", room="bench", text=text, **more)
        await trio.sleep(TURN)

    async with member(home, "lead") as lead, member(home, "a") as a, member(home, "b") as b:
        time_command(home, "send", "bench", "@lead get the release ready")
        await trio.sleep(TURN)
        with trio.fail_after(10):
            await lead.push_with("get the release ready")
            for host in (lead, a, b):
                host.pushes.clear()
            await say(lead, "@a @b run your tests", "new")
            for host, result in ((a, "12 passed"), (b, "34 passed")):
                job = int((await host.push_with("run your tests")).meta["seq"])
                await say(host, f"@lead {result}", "done", reply_to=job)
            for result in ("12 passed", "34 passed"):  # Fewer wake-ups must lose nothing.
                await lead.push_with(result)
            await say(lead, "@human all 46 passed")
        return sum(len(host.pushes) for host in (lead, a, b))


async def wakes(home, rounds):
    quiet = await count_wakes(home / "quiet", "mentions", tasks=True)
    loud = await count_wakes(home / "loud", "all", tasks=False)
    return [Row("Wake-ups for a job of four messages", quiet, loud, "`all`, no tasks", 0.38, "")]
