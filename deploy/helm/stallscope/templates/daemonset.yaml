{{- $needs := include "stallscope.needs" . | fromYaml }}
{{- /* `helm upgrade --reuse-values` leaves out values that are new. */}}
{{- $history := .Values.history | default dict }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- $scheme := include "stallscope.scheme" . | upper -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "stallscope.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "stallscope.selector" . | nindent 6 }}
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate:
      {{- toYaml .Values.updateStrategy.rollingUpdate | nindent 6 }}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "stallscope.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ include "stallscope.config" . | sha256sum | quote }}
        {{- if and $needs.unconfined (semverCompare "<1.30.0-0" $version) }}
        container.apparmor.security.beta.kubernetes.io/stallscope: unconfined
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The agent measures the threads of its own PID namespace.
      hostPID: true
      enableServiceLinks: false
      serviceAccountName: {{ include "stallscope.serviceAccount" . }}
      automountServiceAccountToken: {{ .Values.kubernetesApi.enabled }}
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: stallscope
          image: {{ include "stallscope.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          # In variables, so that commands run with `kubectl exec` have the same settings.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: STALLSCOPE_CONFIG
              value: /etc/stallscope/config/config.toml
            - name: STALLSCOPE_KUBERNETES__NODE_NAME
              value: $(NODE_NAME)
            {{- with .Values.otlp.headersSecret }}
            {{- if .name }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef:
                  name: {{ .name | quote }}
                  key: {{ .key | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port | int }}
          # A starved node is when the agent matters most, so the probes are patient.
          startupProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "stallscope.securityContext" . | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/stallscope/config
              readOnly: true
            # Only the links' names are read. The logs that they lead to aren't mounted.
            - name: containers
              mountPath: /host/var/log/containers
              readOnly: true
            # For CPU weights and quotas.
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
              {{- if semverCompare ">=1.31.0-0" $version }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- if $history.enabled }}
            - name: history
              mountPath: /var/lib/stallscope
            {{- end }}
            {{- if $needs.tracefs }}
            - name: tracefs
              mountPath: /sys/kernel/tracing
              readOnly: {{ not $needs.writableTracefs }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "stallscope.fullname" . }}
        - name: containers
          hostPath: {path: /var/log/containers, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- if $history.enabled }}
        - name: history
          hostPath:
            path: {{ printf "%s/%s_%s" (trimSuffix "/" $history.hostPath) .Release.Namespace .Release.Name | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if $needs.tracefs }}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
