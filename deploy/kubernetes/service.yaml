apiVersion: v1
kind: Service
metadata:
  name: fraudgate
  labels: { app.kubernetes.io/name: fraudgate }
spec:
  selector: { app.kubernetes.io/name: fraudgate }
  ports:
    - { name: http, port: 8000, targetPort: http }
