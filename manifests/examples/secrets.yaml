# A value from a Secret reaches the program without being stored in the run.
# Whatever the program prints is stored there, so this one prints only the length.
apiVersion: v1
kind: Secret
metadata:
  name: example-token
stringData:
  token: not-a-real-token
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: secrets
spec:
  image: busybox
  script: |
    echo "The token has ${#TOKEN} characters"
  env:
    - name: TOKEN
      valueFrom:
        secretKeyRef: {name: example-token, key: token}
