# The program reads /in and writes /out. To see what it left:
# kubectl get sbr files -o jsonpath='{.status.outputs[0].text}'
apiVersion: v1
kind: ConfigMap
metadata:
  name: example-prices
data:
  pens: "2"
  ink: "5"
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: files
spec:
  image: busybox
  script: |
    while IFS=, read -r item count; do
      echo "$item,$((count * $(cat "/in/prices/$item")))"
    done < /in/sales.csv > /out/revenue.csv
    echo "Priced $(wc -l < /out/revenue.csv) items"
  inputs:
    - path: sales.csv
      text: |
        pens,3
        ink,4
    # With no key, a folder with a file for each key.
    - path: prices
      configMap: {name: example-prices}
