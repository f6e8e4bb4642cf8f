"""Does with a manifest's pod what a kubelet would, on a testbed's host and with no container."""

import re
import shlex
import uuid
from pathlib import Path

import yaml

from reader import swapped
from testbed import ROOT, wait_until


def expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)


class Manifest:
    """A hostPath can only be the BPF file system, for which the testbed has its own."""

    def __init__(self, reader, name, secrets={}, swaps=()):
        self.reader, self.secrets = reader, secrets
        text = swapped((ROOT / "contrib/kubernetes" / name).read_text(), *swaps)
        *others, owner = yaml.safe_load_all(text)
        self.others = {(one["kind"], one["metadata"]["name"]): one for one in others}
        self.spec = owner["spec"]
        self.pod = self.spec.get("template", owner)["spec"]

    def files(self, source):
        if "projected" in source:
            return {path: text for one in source["projected"]["sources"]
                    for path, text in self.files(one).items()}
        if "configMap" in source:
            return self.others["ConfigMap", source["configMap"]["name"]]["data"]
        if secret := source.get("secret"):
            data = self.secrets[secret.get("name") or secret["secretName"]]
            return {one["path"]: data[one["key"]] for one in secret.get("items", [])} or data
        assert "emptyDir" in source
        return {}

    def mount(self, container):
        volumes = {volume["name"]: volume for volume in self.pod["volumes"]}
        for mount in container.get("volumeMounts", []):
            volume, folder = volumes[mount["name"]], Path(mount["mountPath"])
            if "hostPath" in volume:
                assert volume["hostPath"]["path"] == str(folder) == "/sys/fs/bpf"
                assert self.pod["hostNetwork"] and container["securityContext"]["privileged"]
                continue
            assert folder.parent == Path("/etc"), "only /etc is the test's own"
            folder.mkdir(exist_ok=True)
            for path, text in self.files(volume).items():
                (folder / path).write_text(text)

    def commands(self, host, **given):
        fields = {"status.hostIP": host.addr,
                  "metadata.labels['batch.kubernetes.io/controller-uid']": str(uuid.UUID(int=1))}
        for container in self.pod["containers"]:
            self.mount(container)
            env = dict(given)
            for one in container.get("env", []):
                env[one["name"]] = expand(one["value"], env) if "value" in one else \
                    fields[one["valueFrom"]["fieldRef"]["fieldPath"]]
            yield shlex.join(["env", *(f"{name}={value}" for name, value in env.items()),
                              *(expand(word, env) for word in container["command"])])

    def run(self, hosts, **env):
        """A pod of one container on each, with its index. Returns their outputs."""
        assert len(hosts) == self.spec.get("completions", 1) == self.spec.get("parallelism", 1)
        commands = [next(self.commands(host, JOB_COMPLETION_INDEX=str(index)))
                    for index, host in enumerate(hosts)]
        ends = [self.reader.start(host, command, **env) for host, command in zip(hosts, commands)]
        return [finish() for finish in ends]

    def serve(self, host):
        """Returns once the pod is ready."""
        for command in self.commands(host):
            self.reader.type(host.name, command + " &")
        for container in self.pod["containers"]:
            if probe := container.get("readinessProbe"):
                url = "http://{host}:{port}{path}".format(**probe["httpGet"])
                wait_until(lambda: not host.run("curl", "-sf", "--noproxy", "*", url,
                                                status=None).returncode, url)
