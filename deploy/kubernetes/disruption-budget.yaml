apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fraudgate
spec:
  maxUnavailable: 1
  # While the ledger is down no pod is ready, and that must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: fraudgate }
