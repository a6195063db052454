# DeepSpeed ZeRO-2: the optimizer's state and the averaged gradients are sharded over the ranks.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
deepspeed_config:
  zero_stage: 2
  zero3_init_flag: false
  gradient_accumulation_steps: 1
