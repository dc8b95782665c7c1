# Two spliced pods in front of two servers. docs/containers.md explains this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spliced
data:
  spliced.conf: |
    metrics *:9310
    # Keep accepting until the cluster has stopped sending clients to this pod.
    drain-delay 10s
    drain-timeout 45s

    listen app {
        bind *:8080
        to app
    }

    upstream app {
        server app-0.app:8000
        server app-1.app:8000
        check tcp
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spliced
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: spliced
  template:
    metadata:
      labels:
        app: spliced
    spec:
      # Longer than drain-delay plus drain-timeout.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: spliced
          # Replace this with the name under which you pushed the image.
          image: localhost/spliced:0.2.0
          args: [--watch, -c, /etc/spliced/spliced.conf]
          ports:
            - {name: app, containerPort: 8080}
            - {name: metrics, containerPort: 9310}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 2
          # Not /healthz, which fails on purpose during a graceful shutdown.
          livenessProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # No subPath: Kubernetes never updates such a mount.
            - {name: conf, mountPath: /etc/spliced, readOnly: true}
      volumes:
        - name: conf
          configMap:
            name: spliced
---
apiVersion: v1
kind: Service
metadata:
  name: spliced
spec:
  selector:
    app: spliced
  ports:
    - {name: app, port: 8080, targetPort: app}
