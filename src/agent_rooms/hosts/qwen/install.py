"""Setup for Qwen Code. It is a fork of Gemini CLI, and has the same settings for a server."""

import os
from pathlib import Path

from agent_rooms.common.convert import Data
from agent_rooms.hosts.gemini.install import SettingsInstaller
from agent_rooms.hosts.installer import Findings
from agent_rooms.hosts.qwen.wake import config_folder, why_posts_are_dropped


class Qwen(SettingsInstaller):
    program = "qwen"

    def config(self) -> Path:
        return config_folder(os.environ) / "settings.json"

    def fields(self, entry: Data, *, allow: bool) -> Data:
        # Otherwise a woken agent must search for a tool before it can answer.
        loaded = {"alwaysLoadTools": entry.get("alwaysLoadTools", True)}
        return super().fields(entry, allow=allow) | loaded

    def remarks(self, entry: Data) -> Findings:
        yield from super().remarks(entry)
        if why := why_posts_are_dropped(os.environ):
            yield "warn", f"{why}, so its agents cannot be woken. Remove that setting."


INSTALLER = Qwen()
