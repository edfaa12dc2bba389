"""The files, which are the only truth. Nothing here knows of sockets or awaits anything."""
