"""Codex's daemon tells us what a thread is doing, and ends its turn for `pause --now`."""

import threading

from tests.real_codex.stage import ours

GO_ON = "Go on from where you stopped"


def join(stage):
    stage.open_codex()
    stage.prompt("you are backend", ours("register_name", name="backend", join=["general"]))
    stage.until_agent(name="backend", reach="codex", activity="idle")


def test_who_follows_a_turn_that_a_mention_starts(stage):
    join(stage)
    stage.model.steps.append(thought := threading.Event())
    stage.run("send", "general", "@backend which port?")
    stage.shown("which port?")
    stage.until_agent(activity="working", activity_sure=True)
    thought.set()
    stage.until_agent(activity="idle")


def test_a_pause_interrupts_one_turn_and_the_resume_has_it_go_on(stage):
    join(stage)
    stage.prompt("think hard", threading.Event())
    assert "Interrupting backend" in stage.run("pause", "--now")
    stage.until(lambda: "interrupted" in stage.screen(), "the interruption")
    stage.until(lambda: GO_ON in stage.run("history", "general"), "the notice")
    stage.run("send", "general", "@backend use port 81")

    stage.prompt("say hello", ours("send_message", room="general", text="hello"))
    assert GO_ON not in stage.shown("Sent to #general")
    stage.until_agent(activity="idle")

    stage.run("resume")
    assert "use port 81" in stage.shown(GO_ON)
    stage.until_agent(activity="idle", wakes=1)
