import os

from mpi4py import MPI

world = MPI.COMM_WORLD
total, nodes = world.allreduce(world.rank), world.gather(os.environ["SLURMD_NODENAME"])
if world.rank == 0:
    print(total, *nodes)
