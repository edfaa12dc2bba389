from agent_rooms.session import activity
from agent_rooms.session.views import Activity


def test_what_an_earlier_holder_of_the_name_was_doing_does_not_count(base):
    record = activity.ActivityRecord(pid=100, state="idle", since=5, edits={"/project/api.py": 5})
    activity.write(base, "api", record)
    assert activity.read(base, "api", 100) == record
    assert activity.current(base, "api", 100) == Activity("idle", 5, sure=True)
    assert activity.read(base, "api", 200) == activity.ActivityRecord(pid=200)
    assert activity.current(base, "api", 200) is None
