"""The hook that lets an agent run `agent-rooms wait NAME`, and no other command, without a prompt.

Copilot CLI runs this file before each shell command, so it imports only the standard library.
"""

import json
import re
import sys

# No character beyond ASCII means anything to a shell.
_WAIT = re.compile(r"agent-rooms wait [\w@\x80-\U0010ffff-]+")

if __name__ == "__main__":
    match json.load(sys.stdin):
        case {"toolInput": {"command": str(command)}} if _WAIT.fullmatch(command.strip()):
            sys.stdout.write(json.dumps({"behavior": "allow"}))
