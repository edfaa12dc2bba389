"""Run agent-rooms, and add a byte to the file named first whenever it opens a message's file."""

import os
import re
import runpy
import sys

MESSAGE_FILE = re.compile(r"/rooms/[^/]+/\d{10}\.json$")
tally = os.open(sys.argv.pop(1), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def count(event, arguments):
    if event == "open" and MESSAGE_FILE.search(str(arguments[0])):
        os.write(tally, b".")


sys.addaudithook(count)
runpy.run_module("agent_rooms", run_name="__main__")
