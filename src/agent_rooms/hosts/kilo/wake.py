from agent_rooms.hosts.opencode.wake import OpenCode


class Kilo(OpenCode):
    program = "kilo"
    reads_instructions = True

    def shares_its_server(self, version: str) -> bool:
        return False


HOST = Kilo
