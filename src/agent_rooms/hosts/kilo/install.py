from agent_rooms.hosts.opencode.install import Version1Installer


class Kilo(Version1Installer):
    program = "kilo"
    files = ("kilo.jsonc", "kilo.json", "config.json")


INSTALLER = Kilo()
