"""Whom an open task wakes: one free agent of this machine at a time, and not the whole room.

An offer lasts until its agent ends its turn, is blocked or fails, and for at most 60 s. The task
then goes to the next agent, and to each only once. An agent has one offer at a time, so several
tasks go to different agents. An offer reserves nothing: any member may take any open task.

`offering.py` stores the offers. A task with no offer is withheld (`delivery/waking.py`).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import frozen

from agent_rooms.common.times import MINUTE
from agent_rooms.messages.names import ALL, is_remote
from agent_rooms.tasks.task import Task

if TYPE_CHECKING:
    from agent_rooms.tasks.standings import Facts

OFFER_LASTS = MINUTE


@frozen
class Offer:
    name: str
    at: int


def is_up_for_offer(task: Task) -> bool:
    is_open = task.state == "open" and not task.behind
    return is_open and ALL in task.message.mentions and task.message.has_new_rules


def made_of(task: Task, offers: Mapping[str, Sequence[Offer]]) -> Sequence[Offer]:
    """Return a task's offers. They begin anew once it has been queued again."""
    return offers.get(key_of(task), ())


def key_of(task: Task) -> str:
    return f"{task.message.room}/{task.announced_by.at}"


def is_new_to(facts: "Facts", name: str, task: Task) -> bool:
    return facts.is_new_to(name, task.announced_by) or facts.is_new_to(name, task.message)


def open_tasks(facts: "Facts") -> list[Task]:
    return [
        task for task in facts.tasks if is_up_for_offer(task) and not facts.is_held(task.message)
    ]


def current(facts: "Facts", task: Task) -> Offer | None:
    """Return the offer of a task that still lasts."""
    for offer in made_of(task, facts.offers):
        agent = facts.agents.get(offer.name)
        if agent and agent.works and facts.time.since(offer.at) < OFFER_LASTS:
            return offer
    return None


def next_offers(facts: "Facts") -> dict[str, str]:
    """Return the agent to offer each task to now, by the task's key."""
    tasks = open_tasks(facts)
    engaged = {offer.name for task in tasks if (offer := current(facts, task))}
    chosen = {}
    for task in (task for task in tasks if not current(facts, task)):
        if name := next((name for name in yet_to_ask(facts, task) if name not in engaged), None):
            chosen[task.key] = name
            engaged.add(name)
    return chosen


def yet_to_ask(facts: "Facts", task: Task) -> list[str]:
    """List the free agents that have not heard of an open task, the best choice first."""
    if not is_up_for_offer(task):
        return []
    asked, message = {offer.name for offer in made_of(task, facts.offers)}, task.message

    def rank(name: str) -> tuple[object, ...]:
        agent = facts.agents[name]
        has_a_part = any(name in (each.asker, *each.holders) for each in facts.tasks)
        is_named = name in message.mentions
        return not is_named, not agent.can_be_woken, has_a_part, agent.works, agent.since, name

    free = (name for name in free_in(facts, message.room) if name not in (task.asker, *asked))
    return sorted((name for name in free if is_new_to(facts, name, task)), key=rank)


def free_in(facts: "Facts", room: str) -> Iterator[str]:
    """Yield this machine's members of a room that are idle, as far as can be told."""
    for name, agent in facts.agents.items():
        if is_remote(name) or room not in agent.rooms or room in agent.stopped_in:
            continue
        held = held_by(facts.tasks, name)
        if any(task.checking(name) for task in held):
            continue  # More work would change the files under its check.
        may_be_idle = agent.doing == "working" and (agent.is_unobservable or not agent.reported)
        if (agent.doing == "idle" and not (held and agent.works)) or (may_be_idle and not held):
            yield name


def held_by(tasks: Sequence[Task], name: str) -> list[Task]:
    return [task for task in tasks if name in task.holders and not task.behind]
