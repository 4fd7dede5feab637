# Each pod runs a private Ray and follows the store, so pods are added, lost and replaced one by one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distrec-serve
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app: distrec-serve}
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: serve
          image: distrec:cpu
          # With two replicas on the port, one answers while the other is replaced.
          command: [python, -m, distrec, serve, "s3://shop/store", --host, "0.0.0.0", --port, "8000", --workers, "2"]
          # Pods share no disk, so live events need redis://HOST:PORT here. To record answers, add --impressions URI.
          args: [--events, none]
          env:
            - name: DISTREC_TOKEN
              valueFrom:
                secretKeyRef: {name: distrec-serve, key: token}
          envFrom:
            - secretRef: {name: distrec-storage, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: &health {path: /health, port: http}
            failureThreshold: 60
          readinessProbe:
            httpGet: *health
            timeoutSeconds: 5
          lifecycle:
            preStop: # the Service stops sending requests before the server stops taking them
              exec: {command: [sleep, "10"]}
          resources:
            limits: {cpu: "3", memory: 8Gi}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: distrec-serve
spec:
  selector: {app: distrec-serve}
  ports:
    - {name: http, port: 80, targetPort: http}
