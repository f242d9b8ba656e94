# Where there are GPUs, the defaults already add a larger sample for the encoder and, with vLLM, an LLM and a VLM.
# docs/settings.md lists every setting.
ray:
  batch_size: 128
  train_workers: 2
  # gpus: 4  # needed when the autoscaler has yet to start the GPU workers
