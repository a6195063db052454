# Data parallelism. `--num_processes N` sets the number of GPUs; without any, the ranks run on the CPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
