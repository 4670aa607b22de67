"""A job's folder on its host, and the POSIX shell that starts, probes and stops it.

The link `gate` can be made only once. The job makes it before it runs its command, and a probe
that finds no job makes it too. So the command runs at most once, whatever was lost on the way.
"""

import io
import math
import shlex
from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec import Struct

from ...verify.claims.jobs import Ending, JobEnded, JobObserved
from ...verify.errors import missing_extra
from ...verify.names import recordable
from ..logs import HEAD, TAIL
from .shell import HostError, Shell, Unreachable

_GRACE_SECONDS = 3
_NODE = '"$(uname -n) $(cat /proc/sys/kernel/random/boot_id 2>/dev/null)"'

_WRAPPER = """\
trap ': >signalled' TERM
ln -s "$$ "{node} gate || exit 0
uname -snrm >platform
date +%s >began
{watchdog}
(cd {cwd} && exec {command}) >stdout 2>stderr </dev/null
code=$?
trap '' TERM
date +%s >finished
echo $code >exit.part && mv exit.part exit
kill -s TERM -- -$$
exit $code
"""
_WATCHDOG = """(
    sleep {seconds} || exit
    trap '' TERM
    [ -e exit ] && exit
    : >timed_out
    kill -s TERM -- -$$; sleep {grace}; kill -s KILL -- -$$
) &"""

_START = """
if command -v setsid >/dev/null; then detach() { exec setsid "$@"; }
else detach() { exec perl -MPOSIX -e 'setsid; exec @ARGV' "$@"; }; fi
detach sh "$PWD/run.sh" </dev/null >/dev/null 2>&1 &
n=0; while [ ! -h gate ] && [ $((n += 1)) -lt 600 ]; do sleep 0.05; done
readlink gate
"""

# A process that has the leader's number but is not our wrapper shows that the group is gone.
_GROUP = f"""
gate=$(readlink gate); group=${{gate%% *}}
[ "${{gate#* }}" = {_NODE} ] && here=1 || here=
leader() {{ tr '\\0' ' ' <"/proc/$group/cmdline" || ps -ww -o args= -p "$group"; }} 2>/dev/null
members() {{
    if [ -r /proc/self/stat ]; then
        cat /proc/[0-9]*/stat 2>/dev/null | sed 's/.*) //' | awk '{{print $3, $1}}'
    else ps -A -o pgid= -o stat=; fi | grep -q "^ *$group  *[^Z ]"
}}
alive() {{
    [ -n "$here" ] || return 1
    case $(leader) in *"/$id/run.sh"*) ;; "") members ;; *) false ;; esac
}}
"""
_PROBE_SHELL = f"""
ln -s never gate 2>/dev/null
{_GROUP}
alive && echo alive=1
echo "id=$group"; echo "here=$here"
"""
_STOP_SHELL = f"""
{_GROUP}
if alive && {{ [ ! -e exit ] || [ -e cancelled ]; }}; then
    : >cancelled
    for signal in TERM KILL; do
        alive && kill -s $signal -- "-$group"
        until=$(($(date +%s) + {_GRACE_SECONDS}))
        while alive && [ "$(date +%s)" -le $until ]; do sleep 0.05; done
    done
fi
"""
# A job is found by its name, which is known even when the answer of sbatch was lost.
_START_SLURM = 'sbatch --no-requeue -J "stepseal-$id" job.sbatch'
_STOP_SLURM = '[ -e exit ] || { : >cancelled; scancel -u "$(id -u)" -n "stepseal-$id"; }'
_PROBE_SLURM = """
unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_PARTITION SQUEUE_QOS
queue=$(squeue --me --all -h -t all -n "stepseal-$id" -o 'id=%i slurm=%T') || exit
[ -n "$queue" ] || ln -s never gate 2>/dev/null
echo "$queue" | tr ' ' '\\n'
"""
# Read after liveness, so that a job that ends in between is never taken for lost.
_FACTS = """
echo "gate=$(readlink gate)"
for name in exit began finished platform signalled timed_out cancelled; do
    if [ -e $name ]; then echo "$name=$(head -c 300 $name)"; fi
done
"""
_SLURM_ENDINGS: dict[str, Ending] = {
    "COMPLETED": "exited", "FAILED": "exited", "TIMEOUT": "timed_out", "DEADLINE": "timed_out",
    "CANCELLED": "cancelled", "NODE_FAIL": "stopped", "BOOT_FAIL": "stopped",
    "PREEMPTED": "stopped", "OUT_OF_MEMORY": "stopped",
}  # fmt: skip


class End(Struct):
    """How a job ended, with what its step will say of that."""

    event: JobEnded
    error: str | None = None
    seconds: float | None = None

    @property
    def is_clean(self) -> bool:
        return self.event.ending == "exited" and self.event.exit_code == 0


class Silence(Struct):
    """A question that got no answer, with what ssh or the host said instead."""

    said: str


def wrapper(argv: Sequence[str], cwd: str, timeout: float | None) -> str:
    watchdog = _WATCHDOG.format(seconds=f"{timeout:f}", grace=_GRACE_SECONDS) if timeout else ""
    return _WRAPPER.format(
        node=_NODE, watchdog=watchdog, cwd=shlex.quote(f"work/{cwd}"), command=shlex.join(argv)
    )


@cache
def slurm_executor() -> Any:
    try:
        from psij import JobExecutor
    except ImportError:
        raise missing_extra("slurm", "A job on Slurm") from None
    return JobExecutor.get_instance("slurm")


def batch_script(options: Sequence[str], timeout: float | None) -> str:
    """PSI/J writes the script. We hand it to `sbatch`, which may be at the far end of SSH."""
    executor = slurm_executor()
    from psij import Job, JobSpec

    limit = {"time": str(math.ceil(timeout / 60))} if timeout else {}
    directives = limit | dict(option.split("=", 1) for option in options)
    context = {
        "job": Job(JobSpec(executable="sh")),
        "custom_attributes": {"slurm": [{"key": k, "value": v} for k, v in directives.items()]},
        "psij": {"launch_command": ["exec", "sh", "run.sh"], "script_dir": "."},
    }
    script = io.StringIO()
    executor.generate_submit_script(context["job"], context, script)
    return script.getvalue()


class Remote:
    def __init__(self, shell: Shell, scheduler: str, folder: str, job_id: str) -> None:
        self.shell, self.folder, self._is_slurm = shell, folder, scheduler == "slurm"
        self.quoted = shlex.quote(folder if folder.startswith("/") else f"./{folder}")
        self._id = job_id

    def within(self, script: str) -> str:
        return f"id={self._id}; cd {self.quoted} || exit; {script}"

    def start(self) -> str | None:
        """The process group, or Slurm's id. After an error, only `probe` knows if it started."""
        if self._is_slurm:
            answer = self.shell.ask(self.within(_START_SLURM))
            return _number(slurm_executor().job_id_from_submit_output(_text(answer) or "-"))
        return _number(_text(self.shell.ask(self.within(_START))).partition(" ")[0])

    def stop(self) -> None:
        """TERM, then KILL. `probe` says whether it worked."""
        self.shell.ask(self.within(_STOP_SLURM if self._is_slurm else _STOP_SHELL + "true"))

    def remove(self) -> None:
        self.shell.ask(f"chmod -R u+w {self.quoted}; rm -rf {self.quoted}")

    def log(self, name: str, margin: int) -> tuple[int, bytes]:
        """The log's length, and its start and end, each with `margin` more than is kept."""
        head, tail = HEAD + margin, TAIL + margin
        script = (
            f"[ -e {name} ] || exit 0; size=$(wc -c <{name}); echo $size; "
            f"if [ $size -le {head + tail} ]; then head -c $size {name}; "
            f"else head -c {head} {name}; tail -c {tail} {name}; fi"
        )
        size, _, data = self.shell.ask(self.within(script)).partition(b"\n")
        return int(_number(_text(size)) or 0), data

    def probe(self, *, was_sent: bool) -> JobObserved | Silence | End:
        """Call this only once the submitter is done: it shuts out a job that has not appeared."""
        ask = self.within((_PROBE_SLURM if self._is_slurm else _PROBE_SHELL) + _FACTS)
        try:
            answer = self.shell.ask(f"[ -d {self.quoted} ] || {{ echo gone=1; exit; }}; {ask}")
        except (Unreachable, HostError) as error:
            return Silence(str(error))
        lines = (line.partition("=") for line in _text(answer).splitlines())
        facts = {name: value for name, _, value in lines}
        if "gone" in facts and not was_sent:
            facts = {"gate": "never"}
        return _conclude(facts, self.shell.name)


def _text(data: bytes) -> str:
    return recordable(data.decode(errors="surrogateescape")).strip()


def _number(text: str | None) -> str | None:
    return text if text and text.isascii() and text.isdigit() and len(text) < 16 else None


def _conclude(facts: dict[str, str], host: str) -> JobObserved | End:
    native_id, slurm = _number(facts.get("id")), facts.get("slurm")
    code, began, finished = (_number(facts.get(name)) for name in ("exit", "began", "finished"))
    if slurm and slurm not in _SLURM_ENDINGS:
        state = "running" if facts.get("gate") else "submitted"
        return JobObserved(state, native_id, f"Slurm says {slurm[:40]}", host)
    was_cut_short = code is None or "signalled" in facts
    if "alive" in facts and (code is None or "cancelled" in facts):
        return JobObserved("running", native_id, reported_by=host)
    ending: Ending = _SLURM_ENDINGS.get(slurm or "", "exited")
    error = f"Slurm says {slurm}" if ending == "stopped" else None
    elsewhere = facts.get("here") == "" and facts.get("gate") != "never"
    if code is None and (elsewhere or "gone" in facts):
        detail = "its folder is gone" if "gone" in facts else "it began on another node or boot"
        return JobObserved("unknown", native_id, detail, host)
    if "timed_out" in facts and was_cut_short:
        ending = "timed_out"
    elif "cancelled" in facts and was_cut_short:
        ending = "cancelled"
    elif ending == "exited" and facts.get("gate") == "never":
        ending, error = "not_started", "it never started, and now cannot"
    elif ending == "exited" and code is None and slurm == "FAILED":
        ending, error = "stopped", "Slurm says FAILED, and it left no exit code"
    elif ending == "exited" and code is None:
        return JobObserved("unknown", native_id, "it is gone, and left no exit code", host)
    elif ending == "exited" and was_cut_short:
        ending, error = "stopped", "it was told to stop (SIGTERM)"
    names = ["os", "node", "release", "arch"]
    platform = dict(zip(names, facts.get("platform", "").split(), strict=False))
    seconds = float(int(finished) - int(began)) if began and finished else None
    return End(JobEnded(ending, int(code) if code else None, platform, host), error, seconds)
