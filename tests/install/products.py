"""All that can be made to install Weir, from one clone that is then deleted."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from testbed import BUILD, ROOT

# Long enough to compile everything on a busy machine.
TIME_LIMIT = 1800
PATH = "/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin"
AS_NOBODY = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"
VERSION = (ROOT / "VERSION").read_text().strip()


def run(*command, status=0, cwd="/", **env):
    """With none of the variables that the make above us was given."""
    result = subprocess.run([str(word) for word in command], cwd=cwd, text=True,
                            env={"PATH": PATH, "LC_ALL": "C.UTF-8", **env},
                            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, timeout=TIME_LIMIT)
    assert result.returncode == status, f"{command}: {result.stdout}"
    return result.stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@contextlib.contextmanager
def scratch_system():
    """Writes to the system's folders go to memory, in the folder that this yields."""
    with contextlib.ExitStack() as stack:
        def mount(kind, place, options):
            run("mount", "-t", kind, "-o", options, kind, place)
            stack.callback(run, "umount", "--lazy", place)

        assert Path("/lib").is_symlink(), "the overlays need a merged /usr"
        changes = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        mount("tmpfs", changes, "mode=755")
        for name in "usr", "etc", "var":
            upper, work = changes / name, changes / f"{name}.work"
            upper.mkdir()
            work.mkdir()
            mount("overlay", f"/{name}", f"lowerdir=/{name},upperdir={upper},workdir={work}")
        # Packages must not find the machine's systemd.
        mount("tmpfs", "/run", "mode=755")
        yield changes


class Products:
    """An ordinary user builds, and root installs, as with sudo."""

    def __init__(self, folder):
        self.folder, self.clone = folder, folder / "clone"
        self.prefix, self.stage = folder / "prefix", folder / "stage"
        folder.chmod(0o755)
        self.commit = self.make_clone()
        self.make_for_workers()
        self.install_from_git()
        self.install_from_source()
        self.make("deb", DEB_BUILD_OPTIONS="noautodbgsym")
        self.debs = shutil.copytree(self.clone / "build/deb", folder / "deb")
        self.left_in_clone = self.git("status", "--porcelain") + \
            run("find", self.clone, "-user", "root")
        self.try_other_checkouts()
        shutil.rmtree(self.clone)

    def make_clone(self):
        """Of the files as they are now, whether or not they are committed, or in git at all."""
        origin = self.folder / "origin"
        git = "git", f"--git-dir={origin}", f"--work-tree={ROOT}"
        run("git", "init", "--bare", origin)
        if BUILD.is_relative_to(ROOT):
            (origin / "info/exclude").write_text(f"/{BUILD.relative_to(ROOT)}\n")
        run(*git, "add", "--all")
        run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Snapshot")
        run("git", "clone", origin.as_uri(), self.clone)
        shutil.rmtree(origin)
        run("chown", "-R", "65534:65534", self.clone)
        return self.git("rev-parse", "HEAD").strip()

    def git(self, *words):
        return run(*AS_NOBODY, "git", *words, cwd=self.clone)

    def make(self, *words, root=False, **env):
        # Debugging information would only take time.
        return run(*(() if root else AS_NOBODY), "make", "CFLAGS=-O2", *words, cwd=self.clone,
                   **env)

    def make_for_workers(self):
        without_bpf = "CLANG=false", "BPFTOOL=false"
        self.make("wheel", "install-lib", f"PREFIX={self.clone}/build/worker", *without_bpf)
        self.worker_files = files_in(self.clone / "build/worker")
        (wheel,) = self.clone.glob("build/wheel/*.whl")
        self.wheel = Path(shutil.copy(wheel, self.folder))

    def install_from_git(self):
        """With no pkg-config, and no index from which pip could get anything."""
        home = self.folder / "home"
        (home / "bin").mkdir(parents=True)
        (home / "bin/pkg-config").symlink_to("/bin/false")
        run("chown", "65534:65534", home)
        self.pythons = []
        for name, words in ("isolated", []), ("plain", ["--no-build-isolation"]):
            python = home / name / "bin/python"
            run(*AS_NOBODY, "/usr/bin/python3", "-m", "venv", "--system-site-packages",
                "--without-pip", home / name)
            run(*AS_NOBODY, python, "-m", "pip", "install", "--no-index", "--no-cache-dir", *words,
                f"git+{self.clone.as_uri()}", HOME=home, PATH=f"{home}/bin:{PATH}")
            self.pythons.append(python)

    def install_from_source(self):
        self.make("build/weir")
        with scratch_system():
            self.make("install", f"PREFIX={self.prefix}", f"LIBDIR={self.prefix}/lib64", root=True)
        with scratch_system() as changes:
            self.make("install", f"DESTDIR={self.stage}", "PREFIX=/usr", root=True)
            self.written_despite_destdir = files_in(changes)
            self.make("install", root=True)
            self.installed, self.known_to_loader = files_in(changes / "usr"), run("ldconfig", "-p")
            self.make("uninstall", root=True)
            # What hides a file of the machine's own is a device.
            self.left_installed = run("find", changes / "usr", "-type", "f,l", "-o",
                                      "-name", "weir", "-type", "d")

    def try_other_checkouts(self):
        def version():
            self.make("build/weir")
            return run(self.clone / "build/weir", "--version", "--json")

        (self.clone / "VERSION").write_text("9.8.7\n")
        self.version_when_changed = version()
        # The repository is now one that merely has the sources somewhere in it.
        (self.clone / ".git").rename(self.folder / ".git")
        self.version_without_git = version()
        shutil.rmtree(self.folder / ".git")

    def deb(self, name):
        (path,) = self.debs.glob(f"{name}_{VERSION}_*.deb")
        return path
