# ZeRO-3 with the optimizer in host memory: the least GPU memory.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  gradient_accumulation_steps: 1
  offload_optimizer_device: cpu
