"""Running a function in several processes that form one group, on loopback."""

import os
import pickle
import traceback
from pathlib import Path

from torch import distributed as dist

from helpers import fork_context


def _work(function, rank, n_ranks, folder, backend):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        dist.init_process_group(backend, f"file://{folder / 'meeting'}", rank=rank, world_size=n_ranks)
        outcome = True, function(rank)
    except BaseException:
        outcome = False, traceback.format_exc()
    (folder / f"outcome{rank}").write_bytes(pickle.dumps(outcome))
    os._exit(0)


def on_ranks(function, n_ranks=2, backend="gloo"):
    """What `function(rank)` returns in each, or None where the process was killed."""
    folder = Path(f"ranks{len(list(Path().glob('ranks*')))}").absolute()
    folder.mkdir()
    fork = fork_context()
    processes = [fork.Process(target=_work, args=(function, rank, n_ranks, folder, backend)) for rank in range(n_ranks)]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(120)
            assert not process.is_alive(), "a process is stuck"
    finally:
        for process in processes:
            process.kill()
    paths = [folder / f"outcome{rank}" for rank in range(n_ranks)]
    outcomes = [pickle.loads(path.read_bytes()) if path.exists() else (True, None) for path in paths]
    assert all(fine for fine, _ in outcomes), "\n".join(text for fine, text in outcomes if not fine)
    return [value for _, value in outcomes]
