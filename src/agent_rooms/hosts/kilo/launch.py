from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.opencode.launch import OpenCodeLauncher


class KiloLauncher(OpenCodeLauncher):
    program = "kilo"
    syntax = Syntax(
        switches="""
            --auto --mdns --mini --no-replay --print-logs --pure -c --continue --fork --cloud-fork
        """,
        lists="--cors",
        conversation="-c --continue -s --session --fork --cloud-fork",
        prompt="--prompt",
        takes_a_folder=True,
    )

    def runs_in_a_daemon(self) -> bool:
        return False


LAUNCHER = KiloLauncher()
