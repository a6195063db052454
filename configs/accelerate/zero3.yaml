# DeepSpeed ZeRO-3: the master weights are sharded too. The backbone and the working weights stay whole.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  gradient_accumulation_steps: 1
