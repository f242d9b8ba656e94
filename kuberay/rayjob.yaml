# An audit on a cluster that lasts as long as it does. It needs KubeRay 1.6 or later, the image from the Dockerfile
# beside this file, and a secret "ladder" with the store's credentials, such as AWS_ACCESS_KEY_ID.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ladder-audit
spec:
  entrypoint: >-
    sh /ladder/jobs/audit.sh s3://my-bucket/data --model timm/resnet50.a1_in1k --out s3://my-bucket/runs/first
    --set ray.gpus=4
  backoffLimit: 2  # another try carries on from the finished shards
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
                limits: {cpu: "8", memory: 48Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "16", memory: 32Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
