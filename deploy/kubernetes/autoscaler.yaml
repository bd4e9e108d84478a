apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fraudgate
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: fraudgate }
  minReplicas: 2
  maxReplicas: 8 # Keep within PostgreSQL's max_connections: see docs/deployment.md.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
