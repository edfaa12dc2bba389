import fcntl
from unittest import mock

from agent_rooms.session import locks


def test_a_lock_on_a_file_that_was_just_deleted_does_not_own_the_name(base):
    """Between a rival's `open` and its `flock`, the holder leaves and a third takes the name."""
    holder, flock, successors = locks.try_lock(base, "api"), fcntl.flock, []

    def change_hands_first(fd, mode):
        holder.delete()
        with mock.patch.object(fcntl, "flock", flock):
            successors.append(locks.try_lock(base, "api"))
        flock(fd, mode)

    with mock.patch.object(fcntl, "flock", change_hands_first):
        rival = locks.try_lock(base, "api")
    assert rival is None
    assert successors[0].is_in_place()
    successors[0].release()


def test_a_name_has_one_holder_at_a_time(base):
    holder = locks.try_lock(base, "api")
    assert locks.try_lock(base, "api") is None
    holder.release()
    locks.try_lock(base, "api").release()
