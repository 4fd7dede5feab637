# A standing cluster. Only its head runs all day: workers start when a job asks for them, and end when they are idle.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: distrec
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # KubeRay keeps the token in a Secret of the cluster's name
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 600 # longer than the gaps between a job's stages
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
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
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
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: distrec:cpu
              envFrom: *storage
              resources:
                limits: {cpu: "8", memory: 32Gi}
