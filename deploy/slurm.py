"""Run somvoc on workers that Slurm starts. Any further arguments go to `somvoc run`."""

import os
import sys
from argparse import ArgumentParser

from dask_jobqueue import SLURMCluster
from distributed import Client, Security

from somvoc_dask.cli.main import main
from somvoc_dask.execution.local_workers import ALLOCATOR_ENVIRONMENT

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--jobs", type=int, default=4, help="the number of Slurm jobs")
    parser.add_argument("--cores", type=int, default=8, help="cores per job")
    parser.add_argument("--memory", default="16GB", help="memory per job")
    parser.add_argument("--walltime", default="02:00:00")
    parser.add_argument("--queue")
    parser.add_argument(
        "--interface", help="the network interface that the nodes share, such as ib0"
    )
    arguments, run_arguments = parser.parse_known_args()
    if os.geteuid() == 0:
        sys.exit("run this as an ordinary user, and not as root")
    # Slurm propagates the environment to the jobs.
    os.environ.update(ALLOCATOR_ENVIRONMENT)
    cluster_options = vars(arguments)
    with (
        SLURMCluster(
            n_workers=cluster_options.pop("jobs") * arguments.cores,
            processes=arguments.cores,
            # The TLS keys reach the jobs as private files in the working directory.
            security=Security.temporary(),
            protocol="tls://",
            shared_temp_directory=os.getcwd(),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            **cluster_options,
        ) as cluster,
        Client(cluster),
    ):
        exit_status = main(["run", *run_arguments])
    sys.exit(exit_status)
