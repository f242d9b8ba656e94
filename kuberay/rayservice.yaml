# A bundle behind the service ladder-serve-svc, port 8000. It needs KubeRay 1.6 or later, the image from the Dockerfile
# beside this file, and a secret "ladder" with LADDER_SERVE_TOKEN and the store's credentials.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: ladder
spec:
  rayClusterDeletionDelaySeconds: 250  # after an upgrade, the old cluster finishes the requests that it has
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000, request_timeout_s: 250}
    logging_config: {enable_access_log: false}
    applications:
      - name: ladder
        route_prefix: /
        import_path: ladder_ray:serve_app
        args:
          bundle: s3://my-bucket/runs/first/model
          settings:
            serve: {min_replicas: 1, max_replicas: 4, batch_size: 32}
            ray: {gpus: 4}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              # Unless the nodes have this image already, push it to a registry and give its full name here.
              image: &image ladder-ray:0.3.0
              envFrom: &secrets
                - secretRef: {name: ladder}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
