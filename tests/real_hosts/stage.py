"""pi, Qwen Code, Kilo CLI and Copilot CLI in tmux, each with a scripted Chat Completions model."""

import json
import shutil

from tests.real_codex import stage as codex
from tests.real_opencode.stage import PRICES, Model, tool
from tests.support import SCRIPT


class Program:
    """How one host is pointed at a scripted model, and what it calls its tools."""

    name: str
    prefix: str
    shell_tool = "bash"
    # What its screen shows once it takes a prompt, and the command that begins a new conversation.
    ready: str
    new_conversation = "/new"
    # Whether `start` gives it a first prompt, and whether `pause --now` can end its turn.
    is_prompted = False
    can_be_interrupted = True

    @property
    def reach(self):
        return self.name

    def __init__(self):
        self.model = Model()
        self.url = f"http://127.0.0.1:{self.model.server_port}/v1"

    def files(self, project):
        return {}

    def variables(self):
        return {}

    def ours(self, name, /, **arguments):
        return tool(self.prefix + name, **arguments)

    def shell(self, command, **more):
        return tool(self.shell_tool, command=command, description="Run", **more)

    def before_resting(self, name):
        """Return the steps that a model takes so that it can be woken."""
        return []

    def on_waking(self):
        """Return the steps that a woken model takes to see the message."""
        return []


class Pi(Program):
    name, prefix, ready = "pi", "mcp__agent_rooms__", "usual"

    def files(self, project):
        cost = {"input": 10, "output": 100, "cacheRead": 1, "cacheWrite": 0}
        provider = {"baseUrl": self.url, "api": "openai-completions", "apiKey": "made-up"}
        provider["models"] = [{"id": "usual", "cost": cost}]
        return {
            ".pi/agent/models.json": {"providers": {"scripted": provider}},
            ".pi/agent/settings.json": {"defaultProvider": "scripted", "defaultModel": "usual"},
        }

    def variables(self):
        return {"PI_OFFLINE": "1"}


class Qwen(Program):
    name, prefix, ready = "qwen", "mcp__agent-rooms__", "Type your"
    shell_tool, new_conversation = "run_shell_command", "/clear"
    can_be_interrupted = False

    def files(self, project):
        settings = {
            "security": {"auth": {"selectedType": "openai"}},
            "tools": {"approvalMode": "default"},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            # These make requests of their own, which would use up steps of the script.
            "ui": {"enableFollowupSuggestions": False},
            "memory": {"enableManagedAutoMemory": False},
        }
        return {".qwen/settings.json": settings}

    def variables(self):
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "made-up", "OPENAI_MODEL": "usual"}


class Kilo(Program):
    name, prefix, ready = "kilo", "agent-rooms_", "usual"
    is_prompted = True

    def files(self, project):
        options = {"baseURL": self.url, "apiKey": "made-up"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options}
        provider["models"] = {"usual": {"cost": PRICES}}
        settings = {"model": "scripted/usual", "provider": {"scripted": provider}}
        return {".config/kilo/kilo.json": settings}

    def variables(self):
        return {"npm_config_fetch_retries": "0"}


class Copilot(Program):
    name, prefix, ready = "copilot", "agent-rooms-", "/ commands"
    new_conversation, reach = "/clear", "wait"
    is_prompted, can_be_interrupted = True, False

    def files(self, project):
        return {".copilot/config.json": {"trustedFolders": [str(project)]}}

    def variables(self):
        provider = {"COPILOT_PROVIDER_BASE_URL": self.url, "COPILOT_MODEL": "usual"}
        return {"COPILOT_OFFLINE": "true", **provider}

    def before_resting(self, name):
        return [self.shell(f"agent-rooms wait {name}", mode="async")]

    def on_waking(self):
        return [self.ours("wait_for_messages", timeout=0)]


PROGRAMS = {kind.name: kind for kind in (Pi, Qwen, Kilo, Copilot)}


def install(home, project, name, path):
    """Put a host on the `PATH` of a scratch home, with its settings, and return its `Program`."""
    program = PROGRAMS[name]()
    links = {name: path, "node": shutil.which("node"), "agent-rooms": SCRIPT}
    for link, target in links.items():
        if target and not (home / "bin" / link).exists():
            (home / "bin" / link).symlink_to(target)
    for file, settings in program.files(project).items():
        (home / file).parent.mkdir(parents=True, exist_ok=True)
        (home / file).write_text(json.dumps(settings))
    return program


class Stage(codex.Stage):
    """This is driven and watched as Codex's stage is. Only the set-up differs."""

    def __init__(self, home, name, path):
        self._prepare(home)
        self.host = install(home, self.project, name, path)
        self.model = self.host.model
        self.environment |= self.host.variables()
        self.run("setup", "--yes", "--host", name)

    def first_turn(self, name):
        """Script the turn that `start` asks for, in a host that gets a prompt."""
        if self.host.is_prompted:
            self.model.steps.append(self.host.ours("register_name", name=name, join=["general"]))
            self.model.steps += self.host.before_resting(name)

    def start(self, name):
        self.first_turn(name)
        said = self.run("start", name, "--host", self.host.name)
        assert "Nothing can wake it" not in said
        self.until_at_rest(name)
        return said

    def until_at_rest(self, name):
        self.until(lambda: not self.model.steps, "the end of the script", 120)
        self.until_agent(name=name, state="alive", reach=self.host.reach, activity="idle")

    def mention(self, name, text, *steps):
        """Return what the sender is told, once the model has been shown the message."""
        self.model.steps += [*self.host.on_waking(), *steps]
        said = self.run("send", "general", f"@{name} {text}")
        self.shown(text)
        return said

    def recorded_requests(self):
        return sum(bool(request.get("tools")) for request in self.model.answered)
