"""What a result depends on besides config and data."""

import importlib.metadata
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

from framework.core.parallel import cpu_count
from framework.core.secrets import may_be_secret, redacted
from framework.runs.documents import GitState, Hardware

CPU_INFO = Path("/proc/cpuinfo")
_PACKAGES = ("interlock-train", "tensorflow", "keras", "numpy", "pillow", "hydra-core", "h5py")


def versions() -> dict[str, str | None]:
    def version(package: str) -> str | None:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return None

    return {"python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def command() -> str:
    """As it was typed, with references for the secrets that `hydra.job.env_set` was given."""
    return shlex.join([Path(sys.argv[0]).name, *(redacted(_without_secrets(word)) for word in sys.argv[1:])])


def _without_secrets(word: str) -> str:
    def hidden(found: re.Match[str]) -> str:
        name, sign, value = found.groups()
        is_secret = "${oc.env:" not in value and may_be_secret(name, value.strip("'\""))
        return f"{name}{sign}${{oc.env:{name}}}" if is_secret else found[0]

    head, env_set, rest = word.partition("hydra.job.env_set")
    one = r"([\w-]+)(=)(.*)"
    several = r"""([\w-]+)(\s*:\s*)("(?:\\.|[^"])*"|'(?:\\.|[^'])*'|(?:\\.|\$\{[^}]*\}|[^,}])*)"""
    return head + env_set + re.sub(one if rest.startswith(".") else several, hidden, rest, flags=re.DOTALL)


def _cpu_fact(*names: str) -> str:
    """Empty where the system does not say."""
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(names)), "")


def cpu_flags() -> list[str]:
    return _cpu_fact("flags", "Features").split()


def hardware() -> Hardware:
    cpu = _cpu_fact("model name") or platform.processor()
    return {"system": f"{platform.system()} {platform.machine()}", "cpu": cpu, "cores": cpu_count()}


def git_state() -> GitState | None:
    """Of the working folder, where the user's own stages and models live."""

    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments], capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()

    try:
        return {"commit": git("rev-parse", "HEAD"), "dirty": bool(git("status", "--porcelain", "--untracked-files=no"))}
    except (OSError, subprocess.SubprocessError):
        return None
