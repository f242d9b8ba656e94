# Laid over the settings that the audit ran with, such as those of paper.yaml.
repair:
  method: lora
lora:
  rank: 16
  epochs: 2
  batch_size: 128  # over all the workers, of which there is one for each GPU
ray:
  # gpus: 4  # needed when the autoscaler has yet to start the GPU workers
