{{- define "stallscope.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "stallscope.fullname" -}}
{{- $name := include "stallscope.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "stallscope.serviceAccount" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default ($account.create | ternary (include "stallscope.fullname" .) "default") }}
{{- end }}

{{- define "stallscope.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stallscope.selector" -}}
app.kubernetes.io/name: {{ include "stallscope.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stallscope.labels" -}}
{{ include "stallscope.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the context and more labels. The chart's own win, since selectors depend on them. */}}
{{- define "stallscope.labelsWith" -}}
{{ merge (include "stallscope.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "stallscope.scheme" -}}
{{ if dig "http" "tls_cert_file" "" .Values.config }}https{{ else }}http{{ end }}
{{- end }}
