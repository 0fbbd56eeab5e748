"""A real SLURM of one node, with its own key, ports and state. It reads no system's config."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

PATIENCE = 600  # seconds
# The node claims what `launcher=slurm` asks for, twice over. Its GPUs are empty files.
CONFIG = """
ClusterName=eform
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=3
MessageTimeout=60
GresTypes=gpu
NodeName=localhost NodeAddr={address} CPUs=16 RealMemory=70000 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES
PartitionName=urgent Nodes=localhost PriorityTier=2
"""


def output(*command):
    ended = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.strip()


def wait_for(condition, *processes):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert all(process.poll() is None for process in processes)
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found


def queue(*options):
    return output("squeue", "--noheader", "--array", "--format=%i", *options).split()


def empty_queue():
    output("scancel", "--user", getpass.getuser())
    wait_for(lambda: not queue())


def free_ports(count):
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(server).getsockname()[1] for server in servers]


@contextmanager
def daemon(name, *arguments):
    program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, f"{name} is missing: install slurmctld, slurmd, slurm-client and munge"
    with subprocess.Popen([program, *arguments]) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def one_node():
    """Inside, SLURM's commands reach this cluster and no other."""
    host = socket.gethostname()
    address = socket.gethostbyname(host)  # the only one that SLURM can be told to listen on
    assert ipaddress.ip_address(address).is_loopback, f"{host} must name a loopback address"
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        home.chmod(0o755)  # munged refuses a socket that some users cannot reach
        ports = free_ports(3)
        names = {"host": host.split(".")[0], "address": address, "user": getpass.getuser()}
        (home / "slurm.conf").write_text(CONFIG.format(home=home, ports=ports, **names))
        # The plugin for version 2 would make cgroups of its own as it loads.
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
        for name in ("gpu0", "gpu1", "munge.key"):
            (home / name).touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        for name in ("state", "spool"):
            (home / name).mkdir()

        prefixes = ("SLURM", "SBATCH", "SRUN", "SQUEUE", "SCANCEL")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
        own = {"SLURM_CONF": f"{home}/slurm.conf", "MASTER_PORT": str(ports[2])}
        stack.enter_context(patch.dict(os.environ, kept | own, clear=True))

        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = stack.enter_context(
            daemon("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        )
        wait_for((home / "munge.socket").exists, munged)
        controller = stack.enter_context(daemon("slurmctld", "-D"))
        node = stack.enter_context(daemon("slurmd", "-D", "-N", "localhost"))
        wait_for(lambda: output("sinfo", "--noheader", "--format=%T") == "idle", controller, node)
        stack.callback(empty_queue)
        yield
