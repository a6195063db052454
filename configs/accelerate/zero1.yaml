# DeepSpeed ZeRO-1: the optimizer's state is sharded over the ranks.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
deepspeed_config:
  zero_stage: 1
  zero3_init_flag: false
  gradient_accumulation_steps: 1
