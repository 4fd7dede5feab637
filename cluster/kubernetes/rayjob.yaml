# One training run on a cluster of its own, which is removed afterwards.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distrec-train
spec:
  entrypoint: python -m distrec run --config /home/ray/jobs/train.toml --workers 2 --set cluster.gpu=true
  backoffLimit: 2 # another try gets a new cluster, and goes on from the last checkpoint
  activeDeadlineSeconds: 43200
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the job's driver runs here, and no worker
      template:
        spec:
          containers:
            - name: ray
              image: distrec:cpu
              envFrom: &storage
                - secretRef: {name: distrec-storage, optional: true}
              resources:
                limits: {cpu: "4", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: distrec:cuda
                envFrom: *storage
                resources:
                  limits: {cpu: "7", memory: 48Gi, nvidia.com/gpu: "1"}
