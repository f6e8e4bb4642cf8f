"""Running weir doctor, and the commands that it prints."""

import json
import os
import re
import shutil
import tempfile

from testbed import BUILD, WEIR

NOBODY = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"


def as_nobody(bed):
    """The words that start weir without privileges, wherever the build is."""
    folder = bed.stack.enter_context(tempfile.TemporaryDirectory())
    os.chmod(folder, 0o755)
    return *NOBODY, shutil.copy(WEIR, folder)


class Doctor:
    def __init__(self, host, *words, weir=(WEIR,), **env):
        self.host, self.command, self.env = host, (*weir, "doctor", *words), env

    def findings(self):
        done = self.host.run(*self.command, "--json", status=None, **self.env)
        result = json.loads(done.stdout)
        findings = result["findings"]
        statuses = [finding["status"] for finding in findings]
        assert result["failures"] == statuses.count("failure"), result
        assert result["warnings"] == statuses.count("warning"), result
        assert done.returncode == bool(result["failures"]) == done.stderr.count("\n"), done.stderr
        assert all(one["fix"] for one in findings if one["status"] in ("warning", "failure"))
        return findings

    def troubles(self):
        return {one["check"]: one["status"] for one in self.findings()
                if one["status"] in ("warning", "failure")}

    def find(self, check, status, phrase=""):
        findings = self.findings()
        matches = [one for one in findings
                   if (one["check"], one["status"]) == (check, status) and phrase in one["message"]]
        assert matches, "\n".join(map(str, findings))
        return matches[0]

    def apply(self, finding, on=None, **blanks):
        """Runs a finding's command, with its capitals filled in."""
        assert bool(finding["fix_on"]) == bool(on), finding
        host, command = on or self.host, finding["fix"]
        for name, value in blanks.items():
            command, count = re.subn(rf"\b{name}\b", str(value), command)
            assert count, command
        path = f"{BUILD}:{host.bed.env['PATH']}"
        if command.startswith("export "):
            name, value = command.removeprefix("export ").split("=")
            self.env[name] = value
        elif command.startswith("weir serve"):
            host.serve(*command.removesuffix("&").split()[2:])
        else:
            host.run("sh", "-c", command, PATH=path, **self.env if host is self.host else {})

    def cure(self, check, status, phrase="", on=None, **blanks):
        """The finding must be there, and its own command must make it go away."""
        self.apply(self.find(check, status, phrase), on, **blanks)
        left = [one for one in self.findings() if one["check"] == check and
                one["status"] in ("warning", "failure") and phrase in one["message"]]
        assert not left
