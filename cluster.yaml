# An autoscaling cluster on AWS. Make the two instance profiles of docs/cluster.md and fill in the image. Then, from the
# project's folder: ray up cluster.yaml
cluster_name: ladder
auth_mode: token
max_workers: 12
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # or idle nodes are only stopped, and their disks are kept and billed
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # It runs the driver, which holds the table and searches for slices, and takes no tasks.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.4xlarge
      # AWS's "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)" in your region.
      ImageId: &image ami-FILL-IN
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
      # Its role needs iam:PassRole on the workers' role. Ray's default role lacks it, so no worker could start.
      IamInstanceProfile: {Name: ladder-head}
  # They decode images and fit heads.
  cpu_workers:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      InstanceType: c7i.8xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      # Workers need only your buckets.
      IamInstanceProfile: &profile {Name: ladder-worker}
  # They run the classifier, the encoder, vLLM and LoRA. A job asks for them with --set ray.gpus=N.
  gpu_workers:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *profile

file_mounts:
  ~/ladder: .
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq python3-dev python3-venv
  - test -d ~/venv || (python3 -m venv ~/venv && echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc)
  - cd ~/ladder && ~/venv/bin/pip install --quiet '.[gpu,medical]'
head_setup_commands:
  - ~/venv/bin/pip install --quiet boto3

# The dashboard stays on the head's loopback. `ray dashboard cluster.yaml` brings it to http://127.0.0.1:8265.
# `ray up` runs these with OMP_NUM_THREADS=1, which every worker would keep, however many CPUs it reserved.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS;
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; unset OMP_NUM_THREADS; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
