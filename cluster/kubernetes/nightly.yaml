# Submits the nightly job to the cluster of raycluster.yaml, and succeeds or fails with it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: distrec-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 7200
  jobTemplate:
    spec:
      backoffLimit: 2 # another try goes on from the last checkpoint
      podFailurePolicy:
        rules:
          - action: Ignore # an evicted pod is replaced
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
          - action: FailJob # bad input, the gate's refusal, the time limit or a stop, which no other try would mend
            onExitCodes: {containerName: submit, operator: In, values: [2, 3, 124, 130]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: submit
              image: distrec:cpu
              command: [bash, -c]
              # The time limit is inside the Ray job, which would outlive this pod.
              args:
                - >-
                  exec python -m distrec submit --address http://distrec-head-svc:8265 --
                  timeout 6h python -m distrec nightly --config /home/ray/jobs/nightly.toml
                  --workers 2 --set cluster.gpu=true --set cluster.wait_seconds=1200
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: distrec, key: auth_token}
              resources:
                limits: {cpu: 500m, memory: 1Gi}
