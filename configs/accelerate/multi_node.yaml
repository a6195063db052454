# ZeRO-2 on two machines of 4 GPUs. Launch on each with `--machine_rank R --main_process_ip ADDRESS_OF_RANK_0`.
# All machines must see the same output_dir and data. scripts/pretrain.slurm does this under Slurm.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 8
main_process_port: 29500
rdzv_backend: static
same_network: true
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 2
  zero3_init_flag: false
  gradient_accumulation_steps: 1
