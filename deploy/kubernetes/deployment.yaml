apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraudgate
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels: { app.kubernetes.io/name: fraudgate }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  minReadySeconds: 5
  template:
    metadata:
      labels: { app.kubernetes.io/name: fraudgate }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # FRAUDGATE_DRAIN_SECONDS, then 20 s for accepted requests to finish, and some to spare.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # A neighbouring Service called fraudgate-db would otherwise set variables that read as misspelt settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: fraudgate }
      containers:
        - name: fraudgate
          image: fraudgate
          ports:
            - { name: http, containerPort: 8000 }
          envFrom:
            - configMapRef: { name: fraudgate }
          env:
            # Long enough for every node and load balancer to stop sending to a pod that is leaving.
            - name: FRAUDGATE_DRAIN_SECONDS
              value: "10"
            # Named one by one: without its ledger's URL a pod must not start, and record to a file of its own.
            - name: FRAUDGATE_LEDGER
              valueFrom:
                secretKeyRef: { name: fraudgate, key: FRAUDGATE_LEDGER }
            - name: FRAUDGATE_HASH_KEY
              valueFrom:
                secretKeyRef: { name: fraudgate, key: FRAUDGATE_HASH_KEY }
            - name: FRAUDGATE_API_KEYS
              valueFrom:
                secretKeyRef: { name: fraudgate, key: FRAUDGATE_API_KEYS }
            - name: FRAUDGATE_ADMIN_KEYS
              valueFrom:
                secretKeyRef: { name: fraudgate, key: FRAUDGATE_ADMIN_KEYS }
          # Ten minutes, since a bundle with a new history recipe first rebuilds its cache from the ledger.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 2
          # Not /readyz: a restart does not mend a ledger that is down.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 3
          # One worker uses one core. There is no CPU limit, because throttling goes straight into the p99.
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1536Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
