"""An ext4 image on a loop device, and copies of it as a power cut would leave it. Linux only."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# With mounts and pids of its own, a run leaves no mount, device or process, however it ends.
UNSHARE = ("unshare", "--pid", "--mount-proc", "--kill-child")
# By default ext4 writes a file's data before a rename that replaces another, and so hides a
# missing sync. The loop device is detached when it is unmounted.
_OPTIONS = "loop,noauto_da_alloc"
_PATH = f"{os.defpath}:/usr/sbin:/sbin"


def _run(*command):
    subprocess.run(command, env={"PATH": _PATH}, check=True, capture_output=True, text=True)


def why_unavailable():
    """Return why no image can be mounted here, or None if one can."""
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid():
        return "it needs root"
    for program in ("unshare", "mkfs.ext4", "mount"):
        if not shutil.which(program, path=_PATH):
            return f"{program} is not installed"
    with tempfile.TemporaryDirectory(prefix="agent-rooms-disk-") as folder:
        disk = Disk(Path(folder), 8)
        try:
            _run(*UNSHARE, "mount", "-o", _OPTIONS, disk.image, disk.path)
        except subprocess.CalledProcessError as error:
            return f"it needs loop devices and namespaces ({' '.join(error.stderr.split())})"
    return None


class Disk:
    def __init__(self, folder, mebibytes):
        self.image, self.path = folder / "image", folder / "disk"
        self._copy = folder / "copy"
        self.path.mkdir()
        with self.image.open("wb") as image:
            image.truncate(mebibytes << 20)
        # Lazy initialisation would write to the device in the background.
        eager = "lazy_itable_init=0,lazy_journal_init=0"
        _run("mkfs.ext4", "-q", "-T", "default", "-b4096", "-i4096", "-E", eager, self.image)

    @contextmanager
    def mounted(self):
        """Mount the image. If the power was cut meanwhile, the copy is the image from then on."""
        _run("mount", "-o", _OPTIONS, self.image, self.path)
        try:
            yield
        finally:
            _run("umount", self.path)
        if self._copy.exists():
            self._copy.replace(self.image)

    def cut_power(self):
        """Copy what has reached the device, and none of what the file system has only in memory.

        The kernel's own threads may write at any time, so a copy counts only if the device was
        idle from its start to its end. Returns how many copies were thrown away.
        """
        discarded = 0
        while True:
            if (before := self._writes()) is not None:
                _run("cp", "--sparse=always", self.image, self._copy)
                if self._writes() == before:
                    return discarded
                discarded += 1

    def _writes(self):
        """Return the device's counts of writes and discards, or None while a request is open."""
        device = self.path.stat().st_dev
        stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        fields = stat.read_text().split()
        return None if int(fields[8]) else (fields[4:7], fields[11:14])
