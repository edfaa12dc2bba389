"""Offering open tasks: to whoever is free, or to an agent that has just finished or missed one."""

from functools import partial

from attrs import evolve

from agent_rooms.messages.message import Message
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base
from agent_rooms.tasks import offering, offers, task_lookup
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Facts
from agent_rooms.tasks.task import Task, task_from


def offer_all(base: Base) -> list[str]:
    """Make the offers that are due, and return the agents whose sessions must be told."""
    _, made = offering.make(base, lambda: read_standings(base).facts, offers.next_offers)
    return list(made.values())


def offered_to(base: Base, task: Task) -> list[str]:
    """List the agents that a task has been offered to."""
    return [offer.name for offer in offers.made_of(task, offering.read(base))]


def would_be_offered_to(base: Base, unsent: Message) -> list[str]:
    facts, task = read_standings(base).facts, task_from(unsent)
    name = offers.next_offers(evolve(facts, tasks=[*facts.tasks, task])).get(task.key)
    return [name] if name else []


def not_offered_to(base: Base, agent: AgentRecord) -> list[Task]:
    """List the open tasks that an agent may take, and has had no offer of."""
    tasks = filter(offers.is_up_for_offer, task_lookup.listed(base, agent.rooms))
    return [t for t in tasks if _may_take(agent, t) and agent.name not in offered_to(base, t)]


def _may_take(agent: AgentRecord, task: Task) -> bool:
    asked = task.message
    return agent.is_in(asked.room) and task.asker != agent.name and asked.at > agent.moved


def for_an_agent(base: Base, agent: AgentRecord) -> dict[Task, str]:
    """Return the tasks that an agent may take, each with whom it is offered to, or "".

    If the agent is free, the first that nobody else has an offer of is offered to it.
    """
    you, may_take = agent.name, partial(_may_take, agent)

    def choose(facts: Facts) -> dict[str, str]:
        holders = {
            task.key: offers.current(facts, task)
            for task in offers.open_tasks(facts)
            if may_take(task)
        }
        has_one = any(offer and offer.name == you for offer in holders.values())
        free = [key for key, offer in holders.items() if offer is None]
        return (
            {free[0]: you} if free and not has_one and not offers.held_by(facts.tasks, you) else {}
        )

    tasks = task_lookup.listed(base, agent.rooms)
    if not any(offers.is_up_for_offer(task) and may_take(task) for task in tasks):
        return {}
    facts, made = offering.make(base, lambda: read_standings(base).facts, choose)
    return {
        task: you
        if task.key in made
        else offer.name
        if (offer := offers.current(facts, task))
        else ""
        for task in offers.open_tasks(facts)
        if may_take(task)
    }
