apiVersion: v1
kind: ConfigMap
metadata:
  name: sandboxrun-registries
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
data:
  registries.json: {{ toJson (.Values.registries | default list) | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sandboxrun-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "sandboxrun.selector" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # No surge: a node's state folder has one owner.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson .Values.agent.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "sandboxrun.selector" "agent" | nindent 8 }}
      annotations:
        # The agent reads its registries once, at start.
        sandboxrun.dev/registries-checksum: {{ toJson .Values.registries | sha256sum | quote }}
        {{- with .Values.agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: sandboxrun-agent
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      enableServiceLinks: false
      # An agent that cannot renew its Lease has the kernel kill it, which PID 1 would survive.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: {{ add .Values.agent.shutdownGraceSeconds 30 }}
      {{- include "sandboxrun.placement" .Values.agent | nindent 6 }}
      containers:
        - name: agent
          {{- include "sandboxrun.image" . | nindent 10 }}
          command: [/usr/local/bin/sandboxrun-node-agent]
          args:
            - --namespace={{ .Release.Namespace }}
            - --node-name=$(NODE_NAME)
            - --state-dir=/var/lib/sandboxrun
            - --link-token-file=/var/run/sandboxrun/token
            - --registries-file=/etc/sandboxrun/registries.json
            - --image-cache-size={{ include "sandboxrun.flagValue" .Values.agent.imageCacheSize }}
            - --checkpoint-cache-size={{ include "sandboxrun.flagValue" .Values.agent.checkpointCacheSize }}
            - --max-image-size={{ include "sandboxrun.flagValue" .Values.agent.maxImageSize }}
            - --max-image-entries={{ include "sandboxrun.flagValue" .Values.agent.maxImageEntries }}
            - --lease-duration={{ include "sandboxrun.flagValue" .Values.agent.leaseDuration }}
            - --shutdown-grace={{ include "sandboxrun.flagValue" .Values.agent.shutdownGraceSeconds }}s
            - --health-listen={{ .Values.listenAddress }}:8080
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: RUST_LOG, value: {{ quote .Values.logLevel }}}
            {{- with .Values.agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8080}
          # A restart ends every VM on the node, so the probe is patient.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready with no KVM too, so that such a node holds up no rollout.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          # A privileged container has the node's /dev/kvm if there is one. A volume for it would
          # keep the pod from starting where there is none, and so from saying so.
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: state, mountPath: /var/lib/sandboxrun}
            - {name: link-token, mountPath: /var/run/sandboxrun, readOnly: true}
            - {name: registries, mountPath: /etc/sandboxrun, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: {{ quote .Values.agent.stateDir }}, type: DirectoryOrCreate}
        - name: link-token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: sandboxrun.dev/link, expirationSeconds: 600}
        - name: registries
          configMap: {name: sandboxrun-registries}
