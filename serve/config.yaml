# serve deploy serve/config.yaml
proxy_location: EveryNode
http_options:
  # For any other address, start the cluster's nodes with LADDER_SERVE_TOKEN in their environment.
  host: 127.0.0.1
  port: 8000
  request_timeout_s: 250  # past the 120 seconds for a body and the 120 for its answer
logging_config:
  enable_access_log: false

applications:
  - name: ladder
    route_prefix: /
    import_path: ladder_ray:serve_app
    args:
      # A run or its model folder, on S3, GCS or a disk that every node mounts.
      bundle: s3://my-bucket/runs/first/model
      settings:
        serve: {min_replicas: 1, max_replicas: 4, batch_size: 16}
        # ray: {gpus: 4}  # needed when the autoscaler has yet to start the GPU workers
