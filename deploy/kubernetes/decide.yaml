# Fusebox as a decision service: nginx, Traefik, Caddy or Envoy asks it about each request, and its pods share limits through Redis.
# Put in your image and your gateway's namespace, and create the Secret first. See docs/reference/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fusebox-decide
data:
  # Named tokens, as hashes. Prometheus needs only a viewer's: paste the line that this prints.
  tokens: |
    # fusebox token prometheus --role viewer
  fusebox.yaml: |
    version: 1
    limits:
      per-client: {rate: 100/s, by: ip, scope: fleet, on_store_error: share}
    guards:
      api: {limits: [per-client]}
    decide:
      listen: ":8082"
      # Narrow this to your cluster's pod range. The NetworkPolicy below lets in only the gateway.
      # Keep all of loopback: an Istio sidecar connects from 127.0.0.6.
      allow: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 127.0.0.0/8]
      routes:
        - {match: /, guard: api}
      envoy:
        - {domain: edge, descriptor: [remote_address], guard: api}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusebox-decide
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: fusebox-decide}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fusebox-decide}
    spec:
      # The drain, and time for the decisions that are under way.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fusebox-decide}
      containers:
        - name: fusebox
          image: fusebox:1
          args: [serve, --file=/etc/fusebox/fusebox.yaml, --tokens=/etc/fusebox/tokens, "--panel=:8081", --drain=5s]
          env:
            - name: FUSEBOX_INSTANCE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: FUSEBOX_TOKEN
              valueFrom:
                secretKeyRef: {name: fusebox-decide, key: token}
            - name: FUSEBOX_REDIS
              valueFrom:
                secretKeyRef: {name: fusebox-decide, key: redis}
          ports:
            - {name: decide, containerPort: 8082}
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
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: a file that is mounted with subPath never updates.
            - {name: fusebox-rules, mountPath: /etc/fusebox, readOnly: true}
      volumes:
        - name: fusebox-rules
          configMap: {name: fusebox-decide}
---
apiVersion: v1
kind: Service
metadata:
  name: fusebox-decide
spec:
  selector: {app.kubernetes.io/name: fusebox-decide}
  ports:
    # Without appProtocol, Istio would carry gRPC over HTTP/1.1. Plain HTTP works on this port too.
    - {name: decide, port: 8082, targetPort: decide, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fusebox-decide
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fusebox-decide}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fusebox-decide
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fusebox-decide}
  policyTypes: [Ingress]
  ingress:
    # Whoever may ask is believed about the client's address, and can spend any client's quota.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: gateway}
      ports:
        - port: decide
    # The panel and /metrics need the token.
    - ports:
        - port: fusebox-panel
