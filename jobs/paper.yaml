# The two papers' own pipeline. Each model may also be a folder on S3 or GCS, for nodes that cannot reach the hub.
surrogates: [facebook/dinov2-small, timm/resnet50.a1_in1k]
vlm:
  model: Qwen/Qwen3-VL-4B-Instruct  # writes the captions, and explains the subgroups
llm:
  model: Qwen/Qwen3-4B-Instruct-2507  # forms hypotheses from the captions that go with errors
corpus:
  captions: 2000
subgroups:
  class_similarity: true
  explained_classes: 10
repair:
  method: ensemble  # the first paper's own rule, which does worse, is paper-ensemble
ray:
  batch_size: 128
  train_workers: 2
  # gpus: 4  # needed when the autoscaler has yet to start the GPU workers
