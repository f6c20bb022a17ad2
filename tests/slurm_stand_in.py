"""Run as sbatch, srun, squeue or scancel: enough of Slurm to run a job as a local process, whose pid is its id."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

command, *words = sys.argv[1:]
queue = Path(os.environ["STAND_IN_QUEUE"])
if command == "sbatch":
    script = Path(words[0]).read_text()
    if "--partition=" in script:
        sys.exit("sbatch: error: invalid partition specified")
    start = ["bash", "-c", 'SLURM_JOB_ID=$$ exec bash "$0"', words[0]]
    job = subprocess.Popen(start, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    (queue / str(job.pid)).write_text(re.search("--job-name=(.*)", script)[1])
    print("Submitted batch job", job.pid)
elif command == "srun":
    program = words[words.index("--output") + 2 :]
    os.execv(program[0], program)
elif command == "squeue":
    for job in queue.iterdir():
        status = Path("/proc", job.name, "status")
        if f"--name={job.read_text()}" in words and status.exists() and "zombie" not in status.read_text():
            print(job.name)
else:
    for job in words:
        os.killpg(int(job), signal.SIGTERM)
