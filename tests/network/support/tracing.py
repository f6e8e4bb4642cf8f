"""Reading what weir trace prints."""

import json
import signal

from testbed import PATIENCE, WEIR, read_line

REMARKS = {"start", "lost", "paused", "end"}


class Trace:
    def __init__(self, box, *words):
        self.process = box.start(WEIR, "trace", "--json", *words)
        assert self.next()["event"] == "start"

    def next(self):
        while (line := json.loads(read_line(self.process))).get("event") == "paused":
            pass
        return line

    def expect(self, event, **fields):
        """The next event, which must have those fields."""
        line = self.next()
        assert line == {**line, "event": event, **fields}
        return line

    def until(self, event):
        while (line := self.next())["event"] != event:
            pass
        return line

    def finish(self):
        """The events still to come. Its other lines are left in remarks."""
        self.out, err = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0 and not err, err
        lines = [json.loads(line) for line in self.out.splitlines()]
        self.remarks = [line for line in lines if line["event"] in REMARKS]
        assert lines[-1]["event"] == "end"
        return [line for line in lines if line["event"] not in REMARKS]

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish()
