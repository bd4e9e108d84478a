# Make the Secret first, as docs/deployment.md shows. Then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml

images:
  - name: fraudgate
    newName: registry.example.com/fraudgate # Where you pushed the image.
    newTag: 0.2.0.dev0 # The version in pyproject.toml. Give each build that you push a tag of its own.

# The generated name changes with the content, so applying a new cost restarts the pods one by one.
configMapGenerator:
  - name: fraudgate
    literals:
      - C_FN=10
      - C_FP=1
      - C_FN_RATE=0
      - C_FP_RATE=0
      - C_REVIEW=
      - C_CHALLENGE=
      - CHALLENGE_STOP_RATE=
      - CHALLENGE_ABANDON_RATE=
