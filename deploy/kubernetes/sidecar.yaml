# Fusebox as a sidecar proxy: the Service sends requests to Fusebox, which passes them to the app in its pod.
# Put in your two images and your app's port, and create the Secret first. See docs/reference/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-fusebox
data:
  # Named tokens, as hashes. Prometheus needs only a viewer's: paste the line that this prints.
  tokens: |
    # fusebox token prometheus --role viewer
  fusebox.yaml: |
    version: 1
    limits:
      per-client: {rate: 100/s, by: ip}
    guards:
      front: {limits: [per-client]}
      app: {timeout: 10s, breaker: {}, bulkhead: {max: auto}}
    proxy:
      listen: ":8080"
      # Behind an ingress controller, list its addresses, or all clients count as one:
      # trusted_proxies: [10.0.0.0/8]
      upstreams:
        app: {url: "http://127.0.0.1:9000", guard: app}
      routes:
        - {match: /, guard: front, to: [app]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: shop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shop}
    spec:
      # The app's preStop, and 15 s for it to stop.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: shop:1
          readinessProbe:
            tcpSocket: {port: 9000}
          lifecycle:
            # The app must outlive Fusebox, which drains for 5 s and then gives requests up to 25 s.
            preStop:
              sleep: {seconds: 30}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

        # Not an init container with restartPolicy: Always, which would be stopped only after the app.
        - name: fusebox
          image: fusebox:1
          args: [serve, --file=/etc/fusebox/fusebox.yaml, --tokens=/etc/fusebox/tokens, --state=/var/lib/fusebox, "--panel=:8081", --drain=5s]
          env:
            - name: FUSEBOX_INSTANCE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: FUSEBOX_TOKEN
              valueFrom:
                secretKeyRef: {name: shop-fusebox, key: token}
            # Without Redis, each pod has its own limits, overrides and journal, which end with the pod.
            - name: FUSEBOX_REDIS
              valueFrom:
                secretKeyRef: {name: shop-fusebox, key: redis, optional: true}
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: fusebox-panel, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /healthz, port: fusebox-panel}
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient, since restarting a pod that is merely busy makes an overload worse.
          livenessProbe:
            httpGet: {path: /healthz, port: fusebox-panel}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: a file that is mounted with subPath never updates.
            - {name: fusebox-rules, mountPath: /etc/fusebox, readOnly: true}
            - {name: fusebox-state, mountPath: /var/lib/fusebox}
      volumes:
        - name: fusebox-rules
          configMap: {name: shop-fusebox}
        - name: fusebox-state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app.kubernetes.io/name: shop}
  ports:
    - {name: http, port: 80, targetPort: proxy}
